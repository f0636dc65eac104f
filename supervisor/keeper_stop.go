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
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A drain is the planned end of a session: calls finish, and then it stops.
type drain struct {
	ctx  context.Context // ends when the time for that is up
	end  context.CancelFunc
	then sequel
}

// A sequel is what follows a drain.
type sequel uint8

const (
	toNext   sequel = iota // another session
	toIdle                 // another session when it is needed
	toClosed               // nothing
)

// A closer is somebody who asked for the server to be removed.
type closer struct {
	request *messages.Close
	sender  *actor.PID
	unwatch func() bool
}

func (k *keeper) closing() bool { return k.drain != nil && k.drain.then == toClosed }

func (k *keeper) beginDrain(limit time.Duration, then sequel) {
	if k.drain != nil {
		k.drain.end()
	}
	if k.session != nil {
		k.session.toldStop = false // it is to hear of the new deadline
	}
	k.drain = &drain{then: then}
	k.drain.ctx, k.drain.end = context.WithTimeout(context.Background(), min(limit, k.policy.CloseTimeout))
	context.AfterFunc(k.drain.ctx, k.nudge)
	k.dropSpare()
	for _, s := range k.sessions {
		if s.hurry != nil {
			context.AfterFunc(k.drain.ctx, s.hurry)
		}
	}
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
	if limit := timeLeft(c.ctx) / 2; k.drain == nil && k.next == nil && !k.beginHandover(k.setup, limit) {
		k.beginDrain(limit, toNext)
	}
}

func (k *keeper) close(m *messages.Close) {
	ctx := context.Background()
	if m != nil && m.Context != nil {
		ctx = m.Context
	}
	if !k.closing() {
		k.beginDrain(timeLeft(ctx), toClosed)
		if k.next != nil {
			k.next.unwatch()
			k.next.adopted <- false
			k.next = nil
		}
		for _, c := range k.openCalls() {
			if !c.underWay() {
				k.fail(c, k.removal())
			}
		}
	}
	k.dismissKeys(ctx, messages.Released)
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
	forGood := k.closing()
	busy := len(k.line.flying) > 0 || (forGood && len(k.calls) > 0)
	switch {
	case s == nil && len(k.sessions) > 0: // retired ones
	case s == nil && (forGood || k.next != nil) && k.service != nil:
		if service := k.service; !k.releasing {
			k.releasing = true
			k.spawn(func() { k.post(&released{err: service.Close(d.ctx)}) })
		}
	case s == nil && forGood:
		// Stopping a child that has just stopped itself would be a dead letter, and
		// protoactor keeps a goroutine for a second after each of those.
		if len(k.actor.Children()) == 0 && k.keys.dismissals == 0 {
			k.stop()
			k.actor.Stop(k.self)
		}
	case s == nil:
		d.end()
		if k.drain = nil; k.next != nil {
			k.adoptNext()
		} else if d.then == toIdle && len(k.calls) == 0 {
			k.setState(messages.Idle)
		} else {
			k.step(health.Restart)
		}
	case s.toldStop, s.live() && busy && d.ctx.Err() == nil:
	case forGood:
		k.tellStop(d.ctx, s, errRemoved)
	case k.next != nil:
		k.tellStop(k.next.ctx, s, errRestarted)
	default:
		k.tellStop(context.Background(), s, errRestarted)
	}
}

func (k *keeper) released(m *released) {
	k.service, k.releasing, k.leftOver = nil, false, cmp.Or(m.err, k.leftOver)
}

// stop settles whatever is still open, for the last time.
func (k *keeper) stop() {
	k.stopped = true
	k.endLife()
	for _, c := range k.openCalls() {
		k.fail(c, k.removal())
	}
	k.withdrawAllQuestions()
	k.dropFetches()
	k.setHealthAlarm(time.Time{})
	for _, alarm := range []*time.Timer{k.standby.alarm, k.upkeep.alarm} {
		if alarm != nil {
			alarm.Stop()
		}
	}
	if !k.closing() || k.keys.dismissals > 0 { // the host has stopped the actor
		k.dismissKeys(k.life, messages.Released)
	}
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
	sessions, service, closers, keys := k.sessions, k.service, k.closers, k.keys
	k.finishedAll = true
	k.state = messages.Closed
	k.handle.final = k.status()
	if k.leftOver != nil {
		k.handle.closeErr = fmt.Errorf("server %q did not stop cleanly: %w", k.name, k.leftOver)
	}
	event := &messages.StateChanged{Origin: k.origin(), State: messages.Closed}
	if k.key != "" {
		k.announceEnd(k.seat.farewell.reason)
	}
	announce := func() {
		k.shelve(nil)
		k.emit(event)
		close(k.handle.done)
		for _, c := range closers {
			c.unwatch()
			k.tell(c.sender, &messages.Result{Request: c.request, Err: k.handle.closeErr})
		}
	}
	if len(sessions) == 0 && service == nil && keys.dismissals == 0 {
		announce()
		return
	}
	k.spawn(func() {
		for _, s := range sessions {
			<-s.gone
		}
		if keys.dismissals > 0 {
			await(keys.gone, k.usherDone, struct{}{})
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

// lateMail answers a request that was in the mailbox when the keeper's actor
// ended, which protoactor would drop in silence.
func (k *keeper) lateMail(envelope any) {
	if _, msg, sender := actor.UnwrapEnvelope(envelope); k.finishedAll {
		if request, ok := msg.(messages.Request); ok {
			k.turnAway(request, sender)
		}
	}
}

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
	if k.dropSpare(); k.next != nil && k.drain == nil {
		k.drainForNext()
	}
	for _, s := range k.sessions {
		k.lost(s, fmt.Errorf("%w: the server's keeper crashed", messages.ErrConnectionLost))
		k.awaitSession(s)
	}
	if k.session == nil && k.drain == nil && k.state != messages.Idle {
		k.step(health.Gone)
	}
}
