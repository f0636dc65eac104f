package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A keyed server has a keeper of its own, which takes all of its mail and passes
// what has a key on to the usher. Each key has another, which the usher spawns.

// serverKeys is what a server's own keeper knows of its keys.
type serverKeys struct {
	template   *template // nil until a call has had a key
	dismissals int       // that the usher has yet to finish
}

// A template is what a server's keyed sessions are made from. It never changes.
type template struct {
	*setup
	pins map[string]string // with the host's approvals
}

type dismissed struct {
	mail.Quiet
	err error
}

// take admits a call, or sends it on its way to its key's keeper.
func (k *keeper) take(c *call) {
	k.openAccount(c)
	switch {
	case k.described.KeyedBy == "" || k.key != "" || k.closing() || c.invalid != nil:
	case c.key == "" && c.goal == goalReply, c.key == "" && c.goal == goalAside && c.method != "ping":
		c.invalid = fmt.Errorf("%w: the server has a session per %s, and the call has no key: use supervisor.WithKey", messages.ErrInvalid, k.described.KeyedBy)
	case c.key == "":
	case checkName(c.key) != nil:
		c.invalid = fmt.Errorf("%w: the key %w", messages.ErrInvalid, checkName(c.key))
	default:
		if k.keys.template == nil {
			k.renewTemplate()
		}
		c.routed = true
		k.tell(k.usher, &routed{call: c, server: k.handle, template: k.keys.template})
		return
	}
	k.admit(c)
}

func (k *keeper) renewTemplate() { k.keys.template = &template{k.setup, maps.Clone(k.rules.pins)} }

// dismissKeys removes all of the server's keyed sessions. Close and Apply wait for that.
func (k *keeper) dismissKeys(ctx context.Context, reason messages.Reason) {
	if k.keys.template != nil {
		k.keys.dismissals++
		k.tell(k.usher, &dismiss{ctx: ctx, server: k.handle, reason: reason, done: func(err error) { k.post(&dismissed{err: err}) }})
	}
}

func (k *keeper) dismissed(m *dismissed) {
	k.keys.dismissals--
	k.leftOver = cmp.Or(k.leftOver, m.err)
}

// A seat is what a key's keeper knows of its place with the usher.
type seat struct {
	member   *member // only to name it to the usher
	seen     uint64  // how many calls have come from the usher
	reported rested
	farewell messages.Reason // why it is being removed
}

// retire removes a key's session.
type retire struct {
	mail.Quiet
	ctx    context.Context
	reason messages.Reason
}

// reportRest tells the usher when a key's keeper has nothing to do. That comes before
// the last call's outcome, so that whoever gets it never finds the session still busy.
func (k *keeper) reportRest(unwanted messages.Reason) {
	if k.key == "" || len(k.calls) > 0 || k.closing() {
		return
	}
	report := rested{member: k.seat.member, seen: k.seat.seen, asleep: k.state == messages.Idle, unwanted: unwanted}
	if report != k.seat.reported {
		k.seat.reported = report
		k.tell(k.usher, &report)
	}
}
