package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/mcpvisor/mcpvisor/internal/health"
	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A drain is the planned end of a session: calls finish, and then it stops.
type drain struct {
	ctx      context.Context // ends when the time for that is up
	end      context.CancelFunc
	forGood  bool
	toldStop bool
}

// A closer is somebody who asked for the server to be removed.
type closer struct {
	request *messages.Close
	sender  *actor.PID
	unwatch func() bool
}

func (k *keeper) closing() bool { return k.drain != nil && k.drain.forGood }

func (k *keeper) beginDrain(limit time.Duration, forGood bool) {
	if k.drain != nil {
		k.drain.end()
	}
	k.drain = &drain{forGood: forGood}
	k.drain.ctx, k.drain.end = context.WithTimeout(context.Background(), min(limit, k.policy.CloseTimeout))
	context.AfterFunc(k.drain.ctx, func() { k.post(&drainDue{}) })
	k.setState(messages.Draining)
	k.dropFetches()
}

func timeLeft(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return math.MaxInt64
}

func (k *keeper) restart(c *call) {
	k.era = protocol.EraUnknown // the host may have upgraded the server
	if k.service != nil {
		k.service.Reset()
	}
	if k.drain == nil {
		k.beginDrain(timeLeft(c.ctx)/2, false)
	}
}

func (k *keeper) close(m *messages.Close) {
	ctx := context.Background()
	if m != nil && m.Context != nil {
		ctx = m.Context
	}
	if !k.closing() {
		k.beginDrain(timeLeft(ctx), true)
		for _, c := range k.openCalls() {
			if !c.underWay() {
				k.fail(c, errRemoved)
			}
		}
	}
	k.closers = append(k.closers, closer{m, k.actor.Sender(), context.AfterFunc(ctx, k.drain.end)})
}

func (k *keeper) openCalls() []*call {
	return slices.SortedFunc(maps.Keys(k.calls), func(a, b *call) int { return cmp.Compare(a.number, b.number) })
}

var errRestarted = fmt.Errorf("%w: the host restarted the server", messages.ErrConnectionLost)

// continueDrain takes a drain as far as it can go now.
func (k *keeper) continueDrain() {
	d, s := k.drain, k.session
	if d == nil {
		return
	}
	busy := len(k.line.flying) > 0 || (d.forGood && len(k.calls) > 0)
	switch {
	case s == nil && (d.forGood || k.next != nil) && k.service != nil:
		if service := k.service; !k.releasing {
			k.releasing = true
			k.spawn(func() { k.post(&released{err: service.Close(d.ctx)}) })
		}
	case s == nil && d.forGood:
		// Stopping a child that has just stopped itself would be a dead letter, and
		// protoactor keeps a goroutine for a second after each of those.
		if len(k.actor.Children()) == 0 {
			k.stop()
			k.actor.Stop(k.self)
		}
	case s == nil:
		d.end()
		if k.drain = nil; k.next != nil {
			k.adoptNext()
		} else {
			k.step(health.Restart)
		}
	case d.toldStop, s.live() && busy && d.ctx.Err() == nil:
	case d.forGood:
		d.toldStop, s.endedBy = true, cmp.Or(s.endedBy, errRemoved)
		k.actor.Send(s.pid, &mail.Close{Context: d.ctx})
	case k.next != nil:
		d.toldStop, s.endedBy = true, cmp.Or(s.endedBy, errRestarted)
		k.actor.Send(s.pid, &mail.Close{Context: k.next.ctx})
	default:
		d.toldStop, s.endedBy = true, cmp.Or(s.endedBy, errRestarted)
		k.actor.Send(s.pid, &mail.Close{Context: context.Background()})
	}
}

// stop settles whatever is still open, for the last time.
func (k *keeper) stop() {
	k.stopped = true
	k.endLife()
	for _, c := range k.openCalls() {
		k.fail(c, errRemoved)
	}
	k.withdrawAllQuestions()
	k.dropFetches()
	k.setHealthAlarm(time.Time{})
	if k.drain != nil {
		k.drain.end()
	}
}

// afterStop takes the messages of a keeper that has stopped.
func (k *keeper) afterStop(msg any, sender *actor.PID) {
	switch m := msg.(type) {
	case *messages.Close:
		k.closers = append(k.closers, closer{m, sender, func() bool { return false }})
	case *actor.Stopped:
		k.finish()
	case messages.Request:
		k.turnAway(m, sender)
	}
}

// finish announces the end, once the session has gone. It has already, unless
// the host stopped the keeper's actor instead of sending it Close.
func (k *keeper) finish() {
	s, service, closers := k.session, k.service, k.closers
	k.finishedAll = true
	k.state = messages.Closed
	k.handle.final = k.status()
	if k.leftOver != nil {
		k.handle.closeErr = fmt.Errorf("server %q did not stop cleanly: %w", k.name, k.leftOver)
	}
	event := &messages.StateChanged{Origin: k.origin(), State: messages.Closed}
	announce := func() {
		k.handle.tools.Store(nil)
		k.shelved.Add(1)
		k.emit(event)
		close(k.handle.done)
		for _, c := range closers {
			c.unwatch()
			k.tell(c.sender, &messages.Result{Request: c.request, Err: k.handle.closeErr})
		}
	}
	if s == nil && service == nil {
		announce()
		return
	}
	k.spawn(func() {
		if s != nil {
			<-s.gone
		}
		if service != nil {
			_ = service.Close(k.life) // which has ended
		}
		announce()
	})
}

// turnAway answers a request that came too late.
func (k *keeper) turnAway(request messages.Request, sender *actor.PID) {
	result := &messages.Result{Request: request}
	if _, isClose := request.(*messages.Close); !isClose {
		result.Err = callFor(request).failure(k.name, errRemoved)
	}
	k.tell(sender, result)
}

// lateMail answers the requests that are in a keeper's mailbox when its actor
// ends, which protoactor would drop in silence.
type lateMail struct{ k *keeper }

func (l lateMail) MessageReceived(envelope any) {
	_, msg, sender := actor.UnwrapEnvelope(envelope)
	if request, ok := msg.(messages.Request); ok && l.k.finishedAll {
		l.k.turnAway(request, sender)
	}
}

func (lateMail) MailboxStarted()   {}
func (lateMail) MessagePosted(any) {}
func (lateMail) MailboxEmpty()     {}

// recover follows the keeper's own panic, which is a bug. The root has stopped
// its session and started it again. Of its state it trusts only the ledger and
// the machine: every open call is settled, with a true verdict, and the session
// counts as crashed.
func (k *keeper) recover() {
	cause := fmt.Errorf("%w: the server's keeper crashed: %w", messages.ErrConnectionLost, k.crash)
	k.reportPanic(k.crash)
	k.crash = nil
	for _, c := range k.openCalls() {
		if c.attempt != nil {
			c.mayHaveRun = c.attempt.Receipt.Withdraw() || c.mayHaveRun
			c.attempt = nil
		}
		k.fail(c, cause)
	}
	k.withdrawAllQuestions()
	k.asides = 0
	clear(k.attempts)
	clear(k.line.flying)
	clear(k.line.abandoned)
	if k.session != nil {
		k.lost(fmt.Errorf("%w: the server's keeper crashed", messages.ErrConnectionLost))
		k.awaitSession()
	} else if k.drain == nil {
		k.step(health.Gone)
	}
}
