package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/health"
	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/internal/wire"
	"github.com/mcpvisor/mcpvisor/messages"
)

// dispatch sends every queued call that may go now.
func (k *keeper) dispatch() {
	for k.session.live() {
		c := k.line.next()
		switch {
		case c == nil, k.drain != nil && !k.closing() && c.number != nested:
			// A restart keeps the queue for the next session, except a call that one in flight waits for.
			return
		case c.ctx.Err() != nil:
			k.fail(c, contextError(c.ctx))
		case k.awaitsVetting(c), c.notes.Held():
			return
		case c.lostTo != nil && !k.mayRepeat(c, k.isRepeatable(c)):
			k.fail(c, c.lostTo) // the new session annotates the tool otherwise
		default:
			k.sendIfFit(c)
		}
	}
}

func (k *keeper) sendIfFit(c *call) {
	if err := k.unfit(c); err != nil {
		k.fail(c, err)
	} else {
		k.send(c)
	}
}

func (k *keeper) send(c *call) {
	c.stopWaiting()
	values, params := c.notes.Stamp(c.ctx, c.params)
	c.notes.Sent(k.generation, c.unannounced)
	c.attempt, c.needs = &protocol.Call{Params: params, Detached: c.reply != nil, Capabilities: c.relay.Narrow(k.config.Capabilities)}, nil
	c.session, c.generation, c.repeatable, c.quietSince = k.session, k.generation, k.isRepeatable(c), time.Now()
	k.attempts[c.attempt] = c
	if c.unannounced {
		c.unannounced = false
		k.emit(&messages.CallReplayed{Origin: k.origin(), Method: c.method, Name: c.name})
	}
	k.setAlarm(c)
	if c.goal == goalAside {
		k.asides++
	} else {
		c.attempt.Owner, k.line.flying[c] = c, struct{}{}
	}
	if c.method == "ping" {
		k.actor.Send(k.session.pid, &mail.Ping{Values: values, Call: c.attempt})
	} else {
		k.actor.Send(k.session.pid, &mail.Call{Values: values, Call: c.attempt})
	}
}

// land ends a call's attempt, and reports whether that may have reached the server.
func (k *keeper) land(c *call) (sent bool) {
	sent = c.attempt.Receipt.Withdraw()
	c.attempt, c.mayHaveRun = nil, c.mayHaveRun || sent
	if c.goal == goalAside {
		k.asides--
	}
	delete(k.line.flying, c)
	k.withdrawQuestions(c)
	return sent
}

// abandon gives up a call's attempt, if it has one. The attempt stays on record
// until the session is done with it, since the server may still ask about it.
func (k *keeper) abandon(c *call, overdue bool) {
	attempt := c.attempt
	if attempt == nil {
		return
	}
	overdue = overdue && len(c.questions) == 0
	if k.land(c) && c.goal == goalReply {
		k.line.countAbandoned(c, +1)
		c.sender.hold() // so that its actor stays the same requester
	} else {
		delete(k.attempts, attempt)
	}
	k.actor.Send(c.session.pid, &mail.Abandon{Call: attempt, Overdue: overdue})
}

func (k *keeper) finished(m *mail.Finished) {
	c, ok := k.attempts[m.Call]
	if !ok {
		return
	}
	delete(k.attempts, m.Call)
	if c.attempt != m.Call {
		k.line.countAbandoned(c, -1)
		k.release(c.sender)
		return
	}
	sent := k.land(c)
	k.reportPanic(m.RuleErr)
	fault, isFault := errors.AsType[*wire.Fault](m.Err)
	switch {
	case m.Err == nil, sent && isAnswer(m.Err) && !errors.Is(m.Err, messages.ErrConnectionLost):
		k.replied(c, m)
	case c.session.took(m.Err):
		k.retry(c, sent, c.session.endedBy)
	case isFault:
		k.faulted(c, sent, fault)
	default:
		k.reportPanic(m.Err)
		k.fail(c, m.Err)
	}
}

func (k *keeper) replied(c *call, m *mail.Finished) {
	c.lostTo, c.rests, c.metExpiry = nil, 0, false
	switch {
	case m.Failure:
		k.countFailure(errors.New("a reply that Policy.IsFailure counts"))
	case k.health.Failures() == 0 && k.health.Breaker() == messages.BreakerClosed:
	case c.goal == goalReply || c.trial:
		// Pings do not count otherwise, or a host that sends them could keep the
		// breaker closed over a server whose every call hangs.
		k.step(health.Answered)
	}
	round, wantsInput := protocol.RoundOf(m.Result)
	switch {
	case m.Err != nil:
		if !k.askURLs(c, m.Err) {
			k.fail(c, answered{m.Err})
		}
	case wantsInput && (!c.session.modern || (len(round.Questions) == 0 && round.State == "")):
		// Going on would only send the same call again.
		k.fail(c, fmt.Errorf("%w: the server wants input, but says not what, or not in a version that has such results", messages.ErrProtocol))
	case wantsInput && !c.manual && !c.relay.Takes(round, k.config.Capabilities):
		k.askRound(c, round)
	case c.goal == goalAside && c.method != "ping" && c.session != k.session:
		k.pursue(c) // granted too late for the standby that has taken over to be told
	default:
		k.standing.remember(c.params)
		k.settle(c, outcome{result: m.Result})
	}
}

// retry decides the fate of a call whose connection was lost.
func (k *keeper) retry(c *call, sent bool, cause error) {
	expired := errors.Is(cause, messages.ErrSessionExpired)
	if expired && (k.policy.FailOnExpiry || c.metExpiry) {
		k.fail(c, cause) // a second time, it is more likely the call that is refused
	} else if k.mayRetry(c, sent, cause) {
		c.metExpiry = c.metExpiry || expired
		if sent {
			c.losses++
		}
		k.pursue(c)
	}
}

// mayRetry reports whether a call may be sent again, and fails it if not.
func (k *keeper) mayRetry(c *call, sent bool, cause error) bool {
	switch {
	case errors.Is(cause, errRemoved):
		k.fail(c, k.removal())
	case k.closing():
		k.fail(c, fmt.Errorf("%w, and %w", cause, k.removal()))
	case !sent:
	case !k.mayRepeat(c, c.repeatable) || c.replays >= k.policy.MaxReplays || errors.Is(cause, messages.ErrLimit):
		k.fail(c, cause)
	default:
		c.replays, c.lostTo, c.unannounced = c.replays+1, cause, true
	}
	return !c.settled
}

// A call that met a passing fault rests for a time that doubles between these, unless the server names one.
const minRest, maxRest = 100 * time.Millisecond, 30 * time.Second

// A remote server that dies cuts all its replies, then any call on a connection
// that has yet to notice, and then its session. Within this time they are one failure.
const oneDeath = 250 * time.Millisecond

// faulted decides the fate of a call that failed on a connection which still works.
func (k *keeper) faulted(c *call, sent bool, fault *wire.Fault) {
	wasCut := errors.Is(fault, messages.ErrConnectionLost)
	if fault.Outage && c.goal == goalReply && (!wasCut || (c.session.live() && c.quietSince.Sub(k.lastCut) > oneDeath)) {
		if k.countFailure(fault.Err); wasCut {
			k.lastCut = time.Now()
		}
	}
	rest := max(min(minRest<<c.rests, maxRest), retryAfter(fault))
	if !fault.Passing || rest >= min(timeLeft(c.ctx), k.policy.MaxCallTime-time.Since(c.began)) {
		k.fail(c, fault.Err)
	} else if k.mayRetry(c, sent, fault.Err) {
		k.endTrial(c)
		c.rests, c.restUntil = min(c.rests+1, 16), time.Now().Add(rest)
		c.waitIn(&k.resting)
		k.setAlarm(c)
	}
}

func retryAfter(err error) time.Duration {
	if status, ok := errors.AsType[*messages.HTTPError](err); ok {
		return status.RetryAfter
	}
	return 0
}

// isRepeatable reports whether a call is declared safe to run twice.
func (k *keeper) isRepeatable(c *call) bool {
	if _, isTool := c.params.(*mcp.CallToolParams); !isTool {
		return true
	}
	l := k.lists[messages.Tools]
	tool := l.good.Find(c.name)
	return tool != nil && tool.Repeatable && !l.provisional
}

func (k *keeper) mayRepeat(c *call, declaredSafe bool) bool {
	rule := cmp.Or(c.replay, k.policy.Replay)
	return rule == ReplayAlways || (rule == ReplaySafe && declaredSafe)
}
