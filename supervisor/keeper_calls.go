package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mcpvisor/mcpvisor/internal/health"
	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/messages"
)

var errRemoved = fmt.Errorf("%w: the server has been removed", messages.ErrClosed)

// admit takes a new call, or refuses it at once.
func (k *keeper) admit(c *call) {
	k.arrivals++
	if c.keeper, c.number = k, k.arrivals; !c.routed {
		c.began = time.Now()
	}
	k.calls[c] = struct{}{}
	if c.from != nil {
		k.watchSender(c)
	}
	if err := k.objection(c); err != nil {
		k.fail(c, err)
		return
	}
	k.openSpan(c)
	if c.goal == goalRestart {
		k.restart(c)
	}
	if c.goal == goalReply && c.outer == nil && k.options.Wrap != nil {
		k.wrap(c)
	} else if !k.settleAlone(c) {
		k.pursue(c)
	}
	if c.settled {
		return
	}
	if (c.reply == nil || c.routed) && c.ctx.Done() != nil { // a Go caller watches its own, but knows only the server's keeper
		c.unwatch = context.AfterFunc(c.ctx, c.wake)
	}
	if k.dispatch(); c.alarm == nil && c.attempt == nil { // sending it sets a nearer one
		k.setAlarm(c)
	}
}

func (c *call) wake() { c.keeper.post(&callDue{call: c}) }

func (k *keeper) objection(c *call) error {
	switch {
	case c.invalid != nil:
		return c.invalid
	case c.ctx.Err() != nil:
		return contextError(c.ctx)
	case k.closing():
		return k.removal()
	case c.method == "tools/call" && !k.rules.filter.Allows(c.name):
		return fmt.Errorf("%w: %s", messages.ErrWithheld, reasonDenied)
	}
	if c.outer != nil {
		if err := k.adopt(c); err != nil {
			return err
		}
	}
	// Each kind has a bound of its own, so that a full queue does not shut out a ping.
	others := k.parked.Len() + k.readers.Len() + k.asides
	if c.goal != goalReply {
		if others >= max(k.policy.MaxQueued, minWaiters) {
			return fmt.Errorf("%w: %d pings, listings and waits are open already", messages.ErrOverloaded, others)
		}
		return nil
	}
	if parent, ok := c.ctx.Value(k).(*call); ok && parent.attempt != nil {
		if k.line.wouldDeadlock(c, parent) {
			return fmt.Errorf("%w: it was made from inside a question, and would wait for the call that asked it: "+
				"answer first, or raise Policy.MaxInFlight and keep the question's requester", messages.ErrDeadlock)
		}
		c.number = nested
	}
	if queued := len(k.calls) - 1 - others - k.inner - len(k.line.flying); c.outer == nil && queued >= k.policy.MaxQueued {
		return fmt.Errorf("%w: %d calls are queued already: make fewer at once, or raise Policy.MaxInFlight or Policy.MaxQueued",
			messages.ErrOverloaded, queued)
	}
	return nil
}

const (
	minWaiters = 1024
	// nested is the number of a call made from inside a question. It goes first,
	// since whatever is queued may be waiting for its parent.
	nested = 0
)

// pursue moves a call that is not in flight towards its goal.
func (k *keeper) pursue(c *call) {
	if k.state == messages.Idle && (c.goal != goalListing || !k.hasListing(c.list)) {
		k.step(health.Restart)
	}
	switch {
	case c.goal == goalListing:
		k.read(c)
	case c.goal == goalReady && k.state == messages.Ready:
		k.settle(c, outcome{})
	case c.goal == goalReady, c.goal == goalRestart:
		c.waitIn(&k.parked)
	case k.state == messages.NeedsLogin:
		k.fail(c, k.lastErr)
	case !k.passBreaker(c):
		k.fail(c, k.breakerError())
	case c.goal == goalReply:
		c.notes.Queued(k.line.queue.Len())
		k.line.join(c)
	case k.state != messages.Ready:
		c.waitIn(&k.parked)
	case c.goal == goalAside:
		k.sendIfFit(c)
	case c.goal == goalRefresh:
		k.refresh(c)
	}
}

// passBreaker asks the breaker to admit a call. Pings and refreshes stop only
// at an open one, but a ping can be the trial of a half-open one.
func (k *keeper) passBreaker(c *call) bool {
	switch {
	case c.trial, k.health.Breaker() == messages.BreakerClosed:
		return true
	case c.goal == goalReply, c.method == "ping" && k.state == messages.Ready:
		do := k.step(health.Call)
		c.trial = do.Trial
		if c.goal == goalReply {
			return !do.Refuse
		}
	}
	return k.health.Breaker() != messages.BreakerOpen
}

func (k *keeper) breakerError() error {
	err := &messages.BreakerError{Last: k.lastErr}
	if at := k.health.TrialAt(); !at.IsZero() {
		err.RetryIn = max(time.Until(at), time.Nanosecond)
	}
	return err
}

// deadline returns when a call runs out of time, or zero if it never does.
// silence says that it is the server's silence which runs out.
func (k *keeper) deadline(c *call) (at time.Time, silence bool) {
	switch {
	case c.goal == goalReady, c.goal == goalRestart:
		return time.Time{}, false
	case c.goal == goalListing && k.hasListing(c.list):
		return c.began.Add(freshListWait), false
	case c.waitsIn == &k.resting:
		return c.restUntil, false
	}
	at = c.began.Add(max(k.policy.MaxCallTime, c.timeout))
	if c.attempt != nil && len(c.questions) == 0 {
		login, _ := k.config.Login.Last()
		since := slices.MaxFunc([]time.Time{c.quietSince, c.attempt.Receipt.ActiveAt(), login}, time.Time.Compare)
		if end := since.Add(k.patience(c)); !end.After(at) {
			return end, true
		}
	}
	return at, false
}

func (k *keeper) patience(c *call) time.Duration {
	if c.method == "ping" {
		return cmp.Or(c.timeout, k.policy.ProbeTimeout)
	}
	return cmp.Or(c.timeout, k.policy.CallTimeout)
}

// setAlarm is needed when a call's deadline comes nearer. When it recedes, the
// alarm rings early, and is set again.
func (k *keeper) setAlarm(c *call) {
	switch at, _ := k.deadline(c); {
	case at.IsZero(), c.settled:
	case c.alarm != nil:
		c.alarm.Reset(time.Until(at))
	case c.aged || at.Sub(c.began) <= youth:
		c.alarm = time.AfterFunc(time.Until(at), c.wake)
	case !k.line.aging:
		k.line.aging = true
		time.AfterFunc(youth, func() {
			if k.life.Err() == nil {
				k.post(&youngDue{})
			}
		})
	}
}

// Most calls end young, and long before their deadlines. So as not to pay for an
// alarm each, they share one that rings within youth, and gives the rest their own.
const youth = 500 * time.Millisecond

type youngDue struct{ mail.Quiet }

func (k *keeper) setLateAlarms() {
	k.line.aging = false
	for c := range k.calls {
		if c.aged = true; c.alarm == nil {
			k.setAlarm(c)
		}
	}
}

func (k *keeper) checkDue(c *call) {
	if c.settled {
		return
	}
	at, silence := k.deadline(c)
	switch {
	case c.ctx.Err() != nil:
		k.abandon(c, errors.Is(c.ctx.Err(), context.DeadlineExceeded))
		k.fail(c, k.withReason(c, contextError(c.ctx)))
	case at.IsZero() || time.Now().Before(at):
		k.setAlarm(c)
	case c.goal == goalListing && k.hasListing(c.list):
		k.serve(c)
	case c.waitsIn == &k.resting:
		c.stopWaiting()
		k.pursue(c)
		k.setAlarm(c)
	default:
		k.timeOut(c, silence)
	}
}

func (k *keeper) timeOut(c *call, silence bool) {
	err := fmt.Errorf("%w: it took more than %v in all (Policy.MaxCallTime)", messages.ErrTimeout, k.policy.MaxCallTime)
	if c.method == "ping" && silence {
		err = fmt.Errorf("%w: no reply within %v (Policy.ProbeTimeout)", messages.ErrTimeout, k.patience(c))
	} else if silence {
		err = fmt.Errorf("%w: no reply and no progress for %v (Policy.CallTimeout)", messages.ErrTimeout, k.patience(c))
	}
	serversFault := c.goal == goalReply && c.attempt != nil && len(c.questions) == 0
	k.abandon(c, true)
	if serversFault {
		k.countFailure(err)
	}
	k.fail(c, k.withReason(c, err))
}

// withReason adds why a call was still waiting, if that was not just for its turn.
func (k *keeper) withReason(c *call, err error) error {
	switch {
	case c.waitsIn == &k.line.queue && k.state == messages.Ready && k.line.waitsOutAbandoned(c):
		return fmt.Errorf("%w while the server could still ask about another requester's abandoned call", err)
	case c.waitsIn == nil || k.state == messages.Ready:
		return err
	case k.lastErr == nil:
		return fmt.Errorf("%w while the server was %s", err, k.state)
	}
	return fmt.Errorf("%w while the server was %s (last failure: %w)", err, k.state, k.lastErr)
}

func contextError(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), cause)
	}
	return context.Cause(ctx)
}

func (k *keeper) fail(c *call, cause error) {
	k.abandon(c, false) // first, since these fix the verdict
	k.unwrap(c)
	k.settle(c, outcome{err: c.failure(k.name, cause)})
}

// settle ends a call. Nothing else does, and only its first use counts.
func (k *keeper) settle(c *call, o outcome) {
	if c.settled {
		return
	}
	c.settled = true
	delete(k.calls, c)
	c.stopWaiting()
	if c.alarm != nil {
		c.alarm.Stop()
	}
	if c.unwatch != nil {
		c.unwatch()
	}
	k.withdrawQuestions(c)
	if k.unwrap(c); c.outer != nil {
		k.disown(c)
	}
	if len(k.calls) == 0 {
		k.used()
	}
	k.identify(c)
	k.deliver(c, o)
	k.endTrial(c)
}

func (k *keeper) endTrial(c *call) {
	if c.trial {
		c.trial = false
		k.step(health.TrialEnded)
	}
}
