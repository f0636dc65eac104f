package supervisor

import (
	"cmp"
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
// holds how it makes room.
type usher struct {
	*tree
	actor actor.Context
	self  *actor.PID

	// The limits are checked twice. What is wanted decides at once whether a key
	// is admitted, and what exists decides when it may start.
	seated  map[ticket]*member   // wanted: those that take calls
	hungry  map[*member]struct{} // wanted: those of them that have or await a process
	alive   map[string]*member   // existing: keepers, by the id of their PID
	running map[*member]struct{} // existing: processes
	leaving map[ticket][]*member // no longer seated, and not yet gone

	waiting  list.List // members whose calls are held, first come first served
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
	spawned  bool

	held  map[*call]heldCall
	place *list.Element // in waiting
	awake bool          // it has been let start, and has not stopped since

	// It is busy until its keeper has reported rest after all that it was sent.
	sent, seen uint64
	restedAt   time.Time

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
		mail.Quiet
		ctx    context.Context
		server *Session
		key    string
		reason messages.Reason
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
	pace := t.options.Keys.StartsPerSecond
	return &usher{
		tree: t, starts: rate.NewLimiter(rate.Limit(pace), pace),
		seated: map[ticket]*member{}, hungry: map[*member]struct{}{}, alive: map[string]*member{},
		running: map[*member]struct{}{}, leaving: map[ticket][]*member{},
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
	}
	u.letIn()
}

func (u *usher) post(msg any) { u.system.Root.Send(u.self, msg) }

func (u *usher) crashed(err *messages.PanicError) {
	u.events.Publish(&messages.Panicked{Origin: messages.Origin{Time: time.Now()}, Err: err})
}

func (u *usher) forward(m *member, c *call) {
	m.sent++
	u.actor.Send(m.keeper.handle.pid, &routed{call: c})
}

func (u *usher) rested(report *rested) {
	m := report.member
	if m.seen = report.seen; m.seen < m.sent {
		return // more calls are on their way to it
	}
	if m.restedAt = time.Now(); report.asleep {
		m.awake = false
		delete(u.running, m)
		u.sate(m)
	}
	switch {
	case m.farewell != nil && !m.told:
		u.tellRetire(m)
	case m.farewell == nil && report.unwanted != "" && !m.busy():
		u.remove(context.Background(), m, report.unwanted)
	}
}

func (u *usher) dismiss(d *dismiss) {
	var members []*member
	if m := u.seated[ticket{d.server, d.key}]; d.key != "" {
		if members = append(members, u.leaving[ticket{d.server, d.key}]...); m != nil {
			members = append(members, m)
		}
	} else {
		members = u.membersOf(d.server)
	}
	left, errs := len(members)+1, []error{}
	count := func(err error) {
		if left, errs = left-1, append(errs, err); left == 0 {
			d.done(errors.Join(errs...))
		}
	}
	for _, m := range members {
		m.watchers = append(m.watchers, count)
		u.remove(d.ctx, m, d.reason)
	}
	count(nil)
}

func (u *usher) membersOf(server *Session) (members []*member) {
	for t, leaving := range u.leaving {
		if t.server == server {
			members = append(members, leaving...)
		}
	}
	for t, m := range u.seated {
		if t.server == server {
			members = append(members, m)
		}
	}
	return members
}

// remove begins a member's end, or hastens it. Later calls with its key get a new one.
func (u *usher) remove(ctx context.Context, m *member, reason messages.Reason) {
	if m.farewell == nil {
		u.unseat(m)
		u.leaving[m.ticket] = append(u.leaving[m.ticket], m)
		m.farewell = &retire{reason: reason}
	}
	m.farewell = &retire{ctx: ctx, reason: cmp.Or(m.farewell.reason, reason)}
	switch {
	case m.keeper == nil:
		m.abort()
	case !m.spawned:
		u.discard(m)
	case reason == messages.Reconfigured && m.busy() && !m.told:
		// Closing would fail its queue, and a reload loses no call.
		limit, cancel := context.WithTimeout(ctx, m.template.policy.CloseTimeout)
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

// gone forgets a member of which nothing is left.
func (u *usher) gone(m *member) {
	var err error
	if m.spawned {
		err = m.keeper.handle.closeErr
		delete(u.alive, m.keeper.handle.pid.Id)
	}
	delete(u.running, m)
	if u.leaving[m.ticket] = slices.DeleteFunc(u.leaving[m.ticket], func(other *member) bool { return other == m }); len(u.leaving[m.ticket]) == 0 {
		delete(u.leaving, m.ticket)
	}
	for _, tell := range m.watchers {
		tell(err)
	}
}

func (u *usher) handles(server *Session) (handles []*Session) {
	for t, m := range u.seated {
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
