package supervisor

import (
	"container/list"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"golang.org/x/time/rate"

	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/messages"
)

// The usher is the actor that finds each key its keeper: it spawns, supervises
// and removes them, within the supervisor's [KeyLimits]. Every keyed call passes
// through it, so it knows for certain which sessions are busy. usher_seats.go
// holds a member's way in, and this file its way out.
type usher struct {
	*tree
	actor actor.Context
	self  *actor.PID

	members map[ticket]*member   // those that take calls
	leaving map[ticket][]*member // those that no longer do, and have not yet gone
	alive   map[string]*member   // those of both that have an actor, by its id
	making  int                  // setups

	sessions, processes *quota
	// waiting holds the members that may start when there is room, apart by what
	// they need, so that none stands behind one that lacks something else.
	waiting  [needsSession | needsProcess + 1]list.List
	arrivals uint64
	starts   *rate.Limiter
	alarm    *time.Timer // for the next start
}

type ticket struct {
	server *Session
	key    string
}

// A member is a key's session, from its first call until nothing is left of it.
type member struct {
	ticket
	template *template
	keeper   *keeper            // once its setup has been made; only its handle is used after the spawn
	abort    context.CancelFunc // ends the making
	remote   bool
	spawned  bool
	awake    bool // it has been let start, and has not stopped since

	held  map[*call]heldCall
	queue *list.List // with place and turn, where it waits, if it does
	place *list.Element
	turn  uint64

	// It is busy until its keeper has reported rest after all that it was sent.
	sent, seen uint64

	farewell *retire // once it is leaving
	told     bool
	watchers []func(error)
}

func (m *member) busy() bool { return len(m.held) > 0 || m.seen < m.sent }

// The usher's messages.
type (
	// routed carries a call to the usher, and from there to its key's keeper.
	routed struct {
		mail.Quiet
		call     *call
		server   *Session
		template *template
	}
	// rested says that a keeper has ended all of the calls that it has seen.
	rested struct {
		mail.Quiet
		member   *member
		seen     uint64
		asleep   bool            // and has no session
		unwanted messages.Reason // and should be removed
	}
	// dismiss removes a key's session, or without a key all of a server's.
	dismiss struct {
		retire
		server *Session
		key    string
		next   *template   // in a reload, for the calls that are held
		done   func(error) // runs on the usher
	}
	getKeys struct {
		mail.Quiet
		server *Session
		reply  chan<- []*Session
	}
	// approveKeys passes an approval on to a server's keys.
	approveKeys struct {
		*approve
		server   *Session
		template *template
	}
	// impatient says that a leaving member's calls have had their time.
	impatient struct {
		mail.Quiet
		member *member
	}
)

func newUsher(t *tree) *usher {
	limits := t.options.KeyLimits
	return &usher{
		tree: t, starts: rate.NewLimiter(rate.Limit(limits.StartsPerSecond), limits.StartsPerSecond),
		members: map[ticket]*member{}, leaving: map[ticket][]*member{}, alive: map[string]*member{},
		sessions:  newQuota(limits.MaxSessions, "keyed sessions", "MaxSessions"),
		processes: newQuota(limits.MaxProcesses, "processes of keyed sessions", "MaxProcesses"),
	}
}

func (u *usher) Receive(ctx actor.Context) {
	u.actor = ctx
	switch m := ctx.Message().(type) {
	case *routed:
		u.route(m)
	case *rested:
		u.rested(m)
	case *made:
		u.made(m)
	case *heldDue:
		u.heldDue(m)
	case *dismiss:
		u.dismiss(m)
	case *impatient:
		u.tellRetire(m.member)
	case *getKeys:
		m.reply <- u.handles(m.server)
	case *approveKeys:
		u.approve(m)
	case *actor.Started:
		u.self = ctx.Self()
	case *actor.Terminated:
		u.gone(u.alive[m.Who.Id])
	case *actor.Stopped:
		close(u.usherDone)
		return
	}
	u.letIn()
}

func (u *usher) post(msg any) { u.system.Root.Send(u.self, msg) }

func (u *usher) crashed(err *messages.PanicError) {
	u.events.Publish(&messages.Panicked{Origin: messages.Origin{Time: time.Now()}, Err: err})
}

func (u *usher) rested(report *rested) {
	m := report.member
	if m.seen = report.seen; m.seen < m.sent {
		return // more calls are on their way to it
	}
	if report.asleep {
		m.awake = false
		delete(u.processes.users, m)
	}
	u.follow(m)
	switch {
	case m.farewell != nil && !m.told:
		u.tellRetire(m)
	case m.farewell == nil && report.unwanted != "" && !m.busy():
		u.expel(m, report.unwanted)
	}
}

func (u *usher) dismiss(d *dismiss) {
	var members []*member
	if t := (ticket{d.server, d.key}); d.key == "" {
		members = u.membersOf(d.server)
	} else if members = slices.Clone(u.leaving[t]); u.members[t] != nil {
		members = append(members, u.members[t])
	}
	left, errs := len(members)+1, []error{}
	count := func(err error) {
		if left, errs = left-1, append(errs, err); left == 0 {
			d.done(errors.Join(errs...))
		}
	}
	for _, m := range members {
		held := u.takeHeld(m)
		m.watchers = append(m.watchers, count)
		u.remove(m, d.retire)
		for _, c := range held {
			switch {
			case d.next == nil:
				u.refuse(d.server, c, d.cause)
			case d.next.described.KeyedBy == "":
				u.actor.Send(d.server.pid, c)
			default:
				u.route(&routed{call: c, server: d.server, template: d.next})
			}
		}
	}
	count(nil)
}

func (u *usher) membersOf(server *Session) (members []*member) {
	for t, leaving := range u.leaving {
		if t.server == server {
			members = append(members, leaving...)
		}
	}
	for t, m := range u.members {
		if t.server == server {
			members = append(members, m)
		}
	}
	return members
}

// expel removes a member that is not busy.
func (u *usher) expel(m *member, reason messages.Reason) {
	u.remove(m, retire{ctx: context.Background(), reason: reason, cause: errReleased})
}

// remove begins the end of a member that has no held calls, or hastens it. Later calls with its key get a new one.
func (u *usher) remove(m *member, farewell retire) {
	patient := farewell.reason == messages.Reconfigured && m.busy() && m.farewell == nil
	if m.farewell == nil {
		delete(u.members, m.ticket)
		u.sessions.drop(m)
		u.processes.drop(m)
		u.leaving[m.ticket] = append(u.leaving[m.ticket], m)
	} else {
		farewell.reason, farewell.cause = m.farewell.reason, m.farewell.cause
	}
	switch m.farewell = &farewell; {
	case m.keeper == nil:
		m.abort()
	case !m.spawned:
		u.discard(m)
	case patient:
		// Closing would fail its queue, and a reload loses no call.
		limit, cancel := context.WithTimeout(farewell.ctx, m.template.policy.CloseTimeout)
		stop := context.AfterFunc(limit, func() { u.post(&impatient{member: m}) })
		m.farewell.ctx, m.watchers = limit, append(m.watchers, func(error) { stop(); cancel() })
	default:
		u.tellRetire(m)
	}
}

func (u *usher) tellRetire(m *member) {
	if m.told = true; !m.keeper.handle.closed() {
		u.actor.Send(m.keeper.handle.pid, m.farewell)
	}
}

// gone forgets a leaving member of which nothing is left.
func (u *usher) gone(m *member) {
	var err error
	if m.spawned {
		err = m.keeper.handle.closeErr
		delete(u.alive, m.keeper.handle.pid.Id)
	}
	delete(u.sessions.users, m)
	delete(u.processes.users, m)
	if rest := slices.DeleteFunc(u.leaving[m.ticket], func(other *member) bool { return other == m }); len(rest) > 0 {
		u.leaving[m.ticket] = rest
	} else if delete(u.leaving, m.ticket); u.members[m.ticket] != nil {
		u.enqueue(u.members[m.ticket])
	}
	for _, tell := range m.watchers {
		tell(err)
	}
}

func (u *usher) handles(server *Session) (handles []*Session) {
	for t, m := range u.members {
		if t.server == server && m.spawned {
			handles = append(handles, m.keeper.handle)
		}
	}
	return handles
}

func (u *usher) approve(a *approveKeys) {
	for _, m := range u.membersOf(a.server) {
		if m.template = a.template; m.spawned && !m.told {
			u.actor.Send(m.keeper.handle.pid, a.approve)
		}
	}
}

// HandleFailure implements [actor.SupervisorStrategy], as the root does for other keepers.
func (u *usher) HandleFailure(_ *actor.ActorSystem, s actor.Supervisor, keeper *actor.PID, _ *actor.RestartStatistics, _, _ any) {
	s.RestartChildren(keeper)
}
