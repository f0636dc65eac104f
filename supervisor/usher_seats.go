package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mcpvisor/mcpvisor/internal/guard"
	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A member comes in by three steps, while its calls are held: its setup is made,
// it gets its claims, and it waits for room and for its turn to start. The setup
// comes first so that a key which the host turns down evicts nobody.

// What a waiting member needs room for.
const needsSession, needsProcess = 1, 2

type heldCall struct {
	number  uint64
	alarm   *time.Timer
	unwatch func() bool
}

type (
	// heldDue says that a held call's context or time has ended.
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
	c, t := r.call, ticket{r.server, r.call.key}
	m := u.members[t]
	switch asker := u.leavingAsker(t, c); {
	case asker != nil && asker.told:
		u.refuse(t.server, c, asker.farewell.cause)
	case asker != nil:
		u.forward(asker, c)
	case m != nil && m.spawned && (m.awake || (c.list == messages.Tools && m.keeper.handle.tools.Load() != nil)):
		u.forward(m, c)
	case c.ctx.Err() != nil:
		u.refuse(t.server, c, contextError(c.ctx))
	case m == nil && u.making >= max(u.sessions.limit, minWaiters):
		u.refuse(t.server, c, fmt.Errorf("%w: the transports of %d keys are being made already", messages.ErrOverloaded, u.making))
	case m == nil:
		m = &member{ticket: t, template: r.template, held: map[*call]heldCall{}}
		u.members[t] = m
		u.hold(m, c)
		u.make(m)
	case len(m.held) >= m.template.policy.MaxQueued+m.template.policy.MaxInFlight:
		u.refuse(t.server, c, fmt.Errorf("%w: %d calls wait for the key's session to start", messages.ErrOverloaded, len(m.held)))
	default:
		if u.hold(m, c); m.spawned && len(m.held) == 1 {
			u.seat(m)
		}
	}
}

// leavingAsker returns the leaving member from inside whose question a call was made, if there
// is one. Held for the key's next session, the call would wait for the very call that waits for it.
func (u *usher) leavingAsker(t ticket, c *call) *member {
	for _, m := range u.leaving[t] {
		if m.spawned && c.ctx.Value(m.keeper) != nil {
			return m
		}
	}
	return nil
}

func (u *usher) forward(m *member, c *call) {
	m.sent++
	u.follow(m)
	u.actor.Send(m.keeper.handle.pid, &routed{call: c})
}

// follow brings the quotas up to date with a member.
func (u *usher) follow(m *member) {
	if !m.awake && len(m.held) == 0 {
		u.processes.drop(m)
	}
	u.sessions.follow(m)
	u.processes.follow(m)
}

func (u *usher) hold(m *member, c *call) {
	u.arrivals++
	due := func() { u.post(&heldDue{member: m, call: c}) }
	held := heldCall{number: u.arrivals, unwatch: context.AfterFunc(c.ctx, due)}
	if c.aged = true; c.goal != goalReady && c.goal != goalRestart {
		held.alarm = time.AfterFunc(max(m.template.policy.MaxCallTime, c.timeout)-time.Since(c.began), due)
	}
	m.held[c] = held
}

func (m *member) unhold(c *call) {
	held := m.held[c]
	if held.unwatch(); held.alarm != nil {
		held.alarm.Stop()
	}
	delete(m.held, c)
}

// takeHeld ends a member's wait, and returns its calls in the order of their coming.
func (u *usher) takeHeld(m *member) []*call {
	calls := slices.SortedFunc(maps.Keys(m.held), func(a, b *call) int { return cmp.Compare(m.held[a].number, m.held[b].number) })
	for _, c := range calls {
		m.unhold(c)
	}
	if m.queue != nil {
		m.queue.Remove(m.place)
		m.queue, m.place = nil, nil
	}
	return calls
}

func (u *usher) heldDue(due *heldDue) {
	m, c := due.member, due.call
	if _, held := m.held[c]; !held {
		return
	}
	cause := fmt.Errorf("%w: it took more than %v in all (Policy.MaxCallTime)", messages.ErrTimeout, m.template.policy.MaxCallTime)
	if c.ctx.Err() != nil {
		cause = contextError(c.ctx)
	}
	if m.unhold(c); len(m.held) == 0 {
		u.turnDown(m, nil)
	}
	u.refuse(m.server, c, fmt.Errorf("%w while the key's session waited for its turn to start", cause))
}

// turnDown gives up starting a member, and fails its held calls.
func (u *usher) turnDown(m *member, cause error) {
	calls := u.takeHeld(m)
	if m.spawned {
		u.follow(m)
	} else {
		u.expel(m, messages.Abandoned)
	}
	for _, c := range calls {
		u.refuse(m.server, c, cause)
	}
}

func (u *usher) refuse(server *Session, c *call, cause error) {
	u.hand(c, outcome{err: c.failure(server.name, cause)})
}

// make prepares a member's setup apart from the usher, since that runs the host's code.
func (u *usher) make(m *member) {
	from := m.template.setup
	ctx, cancel := context.WithTimeoutCause(context.Background(), from.policy.StartTimeout,
		fmt.Errorf("%w: the key's transport was not made within %v (Policy.StartTimeout)", messages.ErrTimeout, from.policy.StartTimeout))
	u.making, m.abort = u.making+1, cancel
	inTime := context.AfterFunc(ctx, func() { u.post(&made{member: m, err: context.Cause(ctx)}) })
	u.callbacks.Go(func() {
		defer cancel()
		s, err := guard.Call(func() (*setup, error) { return from.forKey(ctx, m.key) })
		if inTime() {
			u.post(&made{member: m, setup: s, err: err})
		} else if err == nil {
			s.discard()
		}
	})
}

func (u *usher) made(r *made) {
	m := r.member
	if r.setup != nil || r.err != nil {
		u.making--
	}
	if crash, ok := errors.AsType[*messages.PanicError](r.err); ok {
		u.events.Publish(&messages.Panicked{Origin: messages.Origin{Server: m.server.name, Key: m.key, Time: time.Now()}, Err: crash})
	}
	if r.setup == nil {
		u.turnDown(m, r.err)
		u.gone(m)
		return
	}
	m.keeper, m.remote = newKeeper(r.setup, m.server.generations, m.server.tally), r.setup.remote() != nil
	if m.keeper.seat = (seat{member: m, server: m.server}); m.farewell != nil {
		u.discard(m)
	} else {
		u.seat(m)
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

// seat gets a member its claims, and evicts what stands in their way.
func (u *usher) seat(m *member) {
	quotas := []*quota{u.processes, u.sessions} // who gives up a process gives up a session too
	if m.remote {
		quotas = quotas[1:]
	}
	for _, q := range quotas {
		rival, err := q.rival(m)
		if err != nil {
			u.turnDown(m, err)
			return
		} else if rival != nil {
			u.expel(rival, messages.Evicted)
		}
		q.claim(m)
	}
	u.enqueue(m)
}

// enqueue lets a member wait for its start, unless it has no setup yet, or its key still has an earlier session.
func (u *usher) enqueue(m *member) {
	if m.keeper == nil || len(u.leaving[m.ticket]) > 0 {
		return
	}
	needs := 0
	if !m.spawned {
		needs |= needsSession
	}
	if !m.remote {
		needs |= needsProcess
	}
	u.arrivals++
	m.queue, m.turn = &u.waiting[needs], u.arrivals
	m.place = m.queue.PushBack(m)
}

// next returns the first of the waiting members for which there is room, or nil.
func (u *usher) next() (first *member) {
	for needs := range u.waiting {
		front := u.waiting[needs].Front()
		if front == nil || (needs&needsSession != 0 && u.sessions.inUse()) || (needs&needsProcess != 0 && u.processes.inUse()) {
			continue
		}
		if m := front.Value.(*member); first == nil || m.turn < first.turn {
			first = m
		}
	}
	return first
}

// letIn starts as many as the pace allows.
func (u *usher) letIn() {
	if u.alarm != nil {
		u.alarm.Stop()
		u.alarm = nil
	}
	for m := u.next(); m != nil; m = u.next() {
		if !u.starts.Allow() {
			wait := time.Duration((1 - u.starts.Tokens()) / float64(u.starts.Limit()) * float64(time.Second))
			u.alarm = time.AfterFunc(wait+time.Microsecond, func() { u.post(&nudged{}) })
			return
		}
		u.start(m)
	}
}

func (u *usher) start(m *member) {
	if m.awake = true; !m.remote {
		u.processes.users[m] = struct{}{}
	}
	if !m.spawned {
		m.spawned, m.keeper.rules.pins = true, maps.Clone(m.template.pins)
		u.sessions.users[m] = struct{}{}
		u.alive[m.keeper.spawnUnder(u.actor).Id] = m
	}
	for _, c := range u.takeHeld(m) {
		u.forward(m, c)
	}
}
