package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/mcpvisor/mcpvisor/internal/guard"
	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A heldCall waits with the usher until its session may start.
type heldCall struct {
	number  uint64
	unwatch func() bool
}

type (
	heldDue struct {
		mail.Quiet
		member *member
		call   *call
	}
	// made ends the making of a member's setup, or without either field its discarding.
	made struct {
		mail.Quiet
		member *member
		setup  *setup
		err    error
	}
)

func (u *usher) route(r *routed) {
	c, m := r.call, u.seated[ticket{r.server, r.call.key}]
	if m != nil && m.spawned && (m.awake || (c.list == messages.Tools && m.keeper.handle.tools.Load() != nil)) {
		u.forward(m, c)
		return
	}
	if m == nil {
		m = &member{ticket: ticket{r.server, c.key}, template: r.template, held: map[*call]heldCall{}}
	}
	if err := u.makeRoom(m, c); err != nil {
		u.refuse(m, c, err)
		return
	}
	if u.seated[m.ticket] == nil {
		u.seated[m.ticket] = m
		u.make(m)
	}
	if m.place == nil {
		m.place = u.waiting.PushBack(m)
	}
	u.arrivals++
	m.held[c] = heldCall{u.arrivals, context.AfterFunc(c.ctx, func() { u.post(&heldDue{member: m, call: c}) })}
}

// makeRoom evicts what stands in a member's way, or says why it cannot.
func (u *usher) makeRoom(m *member, c *call) error {
	limits := u.options.Keys
	_, fed := u.hungry[m]
	needsProcess := !fed && m.template.remote() == nil
	switch {
	case c.ctx.Err() != nil:
		return contextError(c.ctx)
	case len(m.held) >= m.template.policy.MaxQueued:
		return fmt.Errorf("%w: %d calls wait for the key's session to start", messages.ErrOverloaded, len(m.held))
	case needsProcess && len(u.hungry) >= limits.MaxProcesses && !u.evict(maps.Keys(u.hungry)):
		return fmt.Errorf("%w: all %d processes of keyed sessions are busy: try again later, or raise Options.Keys.MaxProcesses", messages.ErrOverloaded, len(u.hungry))
	case u.seated[m.ticket] == nil && len(u.seated) >= limits.MaxSessions && !u.evict(maps.Values(u.seated)):
		return fmt.Errorf("%w: all %d keyed sessions are busy: try again later, or raise Options.Keys.MaxSessions", messages.ErrOverloaded, len(u.seated))
	case needsProcess:
		u.hungry[m] = struct{}{}
	}
	return nil
}

// evict removes the longest idle of some members, and reports whether any was idle.
func (u *usher) evict(members iter.Seq[*member]) bool {
	var oldest *member
	for m := range members {
		if !m.busy() && (oldest == nil || m.restedAt.Before(oldest.restedAt)) {
			oldest = m
		}
	}
	if oldest != nil {
		u.remove(context.Background(), oldest, messages.Evicted)
	}
	return oldest != nil
}

// make prepares a member's setup apart from the usher, since that runs the host's code.
func (u *usher) make(m *member) {
	from := m.template.setup
	ctx, cancel := context.WithTimeoutCause(context.Background(), from.policy.StartTimeout,
		fmt.Errorf("%w: the key's transport was not made within %v (Policy.StartTimeout)", messages.ErrTimeout, from.policy.StartTimeout))
	m.abort = cancel
	u.callbacks.Go(func() {
		defer cancel()
		s, err := guard.Await(ctx, func() (*setup, error) { return from.forKey(ctx, m.key) }, (*setup).discard)
		u.post(&made{member: m, setup: s, err: err})
	})
}

func (u *usher) made(r *made) {
	m := r.member
	if r.setup != nil {
		m.keeper = newKeeper(r.setup, m.server.generations, m.server.tally)
		m.keeper.seat.member = m
	}
	switch {
	case r.setup == nil:
		for _, c := range u.takeHeld(m) {
			u.refuse(m, c, r.err)
		}
		if m.farewell == nil {
			u.unseat(m)
		}
		u.gone(m)
	case m.farewell != nil:
		u.discard(m)
	}
}

// discard frees the setup of a member that never ran.
func (u *usher) discard(m *member) {
	s := m.keeper.setup
	m.keeper = nil
	u.callbacks.Go(func() {
		s.discard()
		u.post(&made{member: m})
	})
}

// letIn starts the waiting members for which there is room.
func (u *usher) letIn() {
	limits := u.options.Keys
	for e := u.waiting.Front(); e != nil; {
		m := e.Value.(*member)
		e = e.Next()
		_, needsProcess := u.hungry[m]
		switch {
		case m.keeper == nil, len(u.leaving[m.ticket]) > 0: // a key never has two sessions at once
		case !m.spawned && len(u.alive) >= limits.MaxSessions, needsProcess && len(u.running) >= limits.MaxProcesses:
		case !u.starts.Allow():
			u.awaitStart()
			return
		default:
			if needsProcess {
				u.running[m] = struct{}{}
			}
			u.start(m)
		}
	}
}

func (u *usher) awaitStart() {
	if u.alarm != nil {
		u.alarm.Stop()
	}
	wait := time.Duration((1 - u.starts.Tokens()) / float64(u.starts.Limit()) * float64(time.Second))
	u.alarm = time.AfterFunc(wait+time.Microsecond, func() { u.post(&nudged{}) })
}

func (u *usher) start(m *member) {
	if m.awake = true; !m.spawned {
		m.spawned, m.keeper.rules.pins = true, maps.Clone(m.template.pins)
		u.alive[m.keeper.spawnUnder(u.actor).Id] = m
	}
	for _, c := range u.takeHeld(m) {
		u.forward(m, c)
	}
}

// takeHeld ends a member's wait, and returns its calls in the order of their coming.
func (u *usher) takeHeld(m *member) []*call {
	calls := slices.SortedFunc(maps.Keys(m.held), func(a, b *call) int { return cmp.Compare(m.held[a].number, m.held[b].number) })
	for _, held := range m.held {
		held.unwatch()
	}
	clear(m.held)
	if m.place != nil {
		u.waiting.Remove(m.place)
		m.place = nil
	}
	if u.waiting.Len() == 0 && u.alarm != nil {
		u.alarm.Stop()
	}
	return calls
}

func (u *usher) heldDue(due *heldDue) {
	m, c := due.member, due.call
	if _, held := m.held[c]; !held {
		return
	}
	delete(m.held, c)
	switch {
	case len(m.held) > 0:
	case m.spawned:
		u.takeHeld(m)
		u.sate(m)
	default:
		u.remove(context.Background(), m, messages.Abandoned)
	}
	u.refuse(m, c, fmt.Errorf("%w while the key's session waited for its turn to start", contextError(c.ctx)))
}

// sate gives up the claim to a process of a member that neither has nor awaits one.
func (u *usher) sate(m *member) {
	if !m.awake && len(m.held) == 0 {
		delete(u.hungry, m)
	}
}

// unseat frees a member's place. Its held calls go back to the server's keeper, to be routed afresh.
func (u *usher) unseat(m *member) {
	delete(u.seated, m.ticket)
	delete(u.hungry, m)
	for _, c := range u.takeHeld(m) {
		u.actor.Send(m.server.pid, c)
	}
}

func (u *usher) refuse(m *member, c *call, cause error) {
	u.hand(c, outcome{err: c.failure(m.server.name, cause)})
}
