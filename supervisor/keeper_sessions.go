package supervisor

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/mcpvisor/mcpvisor/actors"
	"github.com/mcpvisor/mcpvisor/internal/health"
	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/internal/wire"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A session is what a keeper knows of its child.
type session struct {
	pid       *actor.PID
	gone      <-chan struct{}
	connected bool
	modern    bool
	endedBy   error // why it takes no more calls, once it does not
}

func (s *session) live() bool { return s != nil && s.connected && s.endedBy == nil }

// took reports whether a call's error comes of the session's end.
func (s *session) took(err error) bool {
	if fault, ok := errors.AsType[*wire.Fault](err); ok && fault.Passing {
		return false
	}
	return s.endedBy != nil && (errors.Is(err, s.endedBy) || errors.Is(err, messages.ErrClosed) || errors.Is(err, messages.ErrConnectionLost))
}

func (k *keeper) started() {
	if k.crash != nil {
		k.recover()
		return
	}
	defer close(k.begun)
	k.self = k.actor.Self()
	k.takeOn(k.setup, k.described.Lazy)
}

// step feeds the machine an event, and does what it says.
func (k *keeper) step(event health.Event) health.Effects {
	do := k.health.Step(event, time.Now())
	k.obey(do)
	return do
}

func (k *keeper) obey(do health.Effects) {
	k.setHealthAlarm(k.health.Wake())
	if do.Breaker != "" {
		k.breakerChanged(do.Breaker)
	}
	if do.Start && k.drain == nil && !k.stopped {
		k.startSession()
	}
}

func (k *keeper) setHealthAlarm(at time.Time) {
	if at.Equal(k.alarmAt) {
		return
	}
	if k.alarm != nil {
		k.alarm.Stop()
	}
	if k.alarmAt = at; !at.IsZero() && !k.stopped {
		k.alarm = time.AfterFunc(time.Until(at), func() { k.post(&healthDue{}) })
	}
}

func (k *keeper) countFailure(err error) {
	k.lastErr = err
	k.step(health.Failed)
}

func (k *keeper) breakerChanged(to messages.Breaker) {
	k.emit(&messages.BreakerChanged{Origin: k.origin(), Breaker: to})
	for c := range k.calls {
		c.trial = false
	}
	if to != messages.BreakerOpen {
		return
	}
	k.failWaiting(k.breakerError())
}

// failWaiting fails the calls that wait to be sent.
func (k *keeper) failWaiting(cause error) {
	for _, c := range slices.Concat(waiting(&k.line.queue), waiting(&k.parked), waiting(&k.resting)) {
		if c.goal != goalReady && c.goal != goalRestart {
			k.fail(c, cause)
		}
	}
}

func (k *keeper) setState(state messages.State) {
	if state == k.state {
		return
	}
	k.state = state
	event := &messages.StateChanged{Origin: k.origin(), State: state}
	if state == messages.Down || state == messages.NeedsLogin {
		event.Err, event.RetryIn = k.lastErr, max(0, time.Until(k.health.RetryAt()))
	}
	k.emit(event)
}

func (k *keeper) startSession() {
	k.generation++
	origin := k.origin()
	spec := mail.Spec{
		Generation: k.generation, Config: k.config, Era: k.era, Standing: k.standing.snapshot(),
		Hooks:        protocol.Hooks{Ask: k.relayQuestion(k.setup), Event: func(event messages.Event) { k.relay(now(origin), event) }},
		StartTimeout: k.policy.StartTimeout, ProbeTimeout: k.policy.ProbeTimeout, RefreshTimeout: k.policy.RefreshTimeout,
		KeepAlive: k.policy.KeepAlive, IsFailure: k.policy.IsFailure,
		Gone: make(chan struct{}),
	}
	props := actor.PropsFromProducer(func() actor.Actor { return actors.NewSession(spec) }, actor.WithReceiverMiddleware(withStack))
	k.session = &session{pid: k.actor.SpawnPrefix(props, "session"), gone: spec.Gone}
	k.setState(messages.Starting)
}

func (k *keeper) connected(m *mail.Connected) {
	if k.session.endedBy != nil {
		return
	}
	k.session.connected, k.session.modern = true, m.Modern
	asks := k.config.Capabilities
	k.hello, k.era, k.line.unlinked = m.Hello, m.Era, !m.Linked && (asks.Elicitation != nil || asks.Sampling != nil)
	k.handle.hello.Store(m.Hello)
	k.step(health.Connected)
	k.relist(&m.Tools)
	k.setState(messages.Ready)
	if uris := k.standing.snapshot().Subscriptions; len(uris) > 0 {
		k.emit(&messages.UpdatesMissed{Origin: k.origin(), URIs: uris})
	}
	for _, c := range waiting(&k.parked) {
		if c.goal == goalRestart {
			k.settle(c, outcome{})
		} else {
			k.pursue(c)
		}
	}
}

// maxPostponement bounds how long a server's Retry-After puts off its next session.
const maxPostponement = 15 * time.Minute

// lost takes the news that the session has failed. It counts once, however many calls it takes.
func (k *keeper) lost(err error) {
	s := k.session
	if s.endedBy != nil {
		return
	}
	s.endedBy = k.secrets.MaskError(err)
	if k.lastErr = s.endedBy; !s.connected {
		k.lastErr = fmt.Errorf("start failed: %w", s.endedBy)
	}
	k.reportPanic(err)
	if k.drain != nil {
		return
	}
	if k.service != nil && (errors.Is(err, messages.ErrUnresponsive) || errors.Is(err, messages.ErrTimeout)) {
		k.service.Distrust()
	}
	event, state := health.Crashed, messages.Down
	if status, ok := errors.AsType[*messages.HTTPError](err); errors.Is(err, messages.ErrNeedsLogin) {
		event, state = health.Stopped, messages.NeedsLogin
		k.failWaiting(k.lastErr)
	} else if (ok && status.Status == http.StatusTooManyRequests) || (s.connected && time.Since(k.lastCut) < 2*oneDeath) {
		event = health.Stopped
	}
	do := k.health.Step(event, time.Now())
	k.health.Postpone(time.Now().Add(min(retryAfter(err), maxPostponement)))
	k.setState(state)
	k.obey(do)
	k.dropFetches()
	for _, c := range waiting(&k.parked) {
		if c.goal == goalRestart {
			k.fail(c, k.lastErr)
		}
	}
}

// ended takes the news that nothing is left of the session.
func (k *keeper) ended(leftOver error) {
	k.lost(messages.ErrConnectionLost)
	for attempt := range k.attempts {
		k.finished(&mail.Finished{Call: attempt, Err: k.session.endedBy})
	}
	k.session, k.leftOver = nil, leftOver
	if leftOver != nil {
		k.lastErr = leftOver
	}
	if k.drain == nil {
		k.step(health.Gone)
	}
}

// HandleFailure implements [actor.SupervisorStrategy]: a session that panics is
// stopped, and replaced like one whose server crashed.
func (k *keeper) HandleFailure(_ *actor.ActorSystem, s actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	s.StopChildren(child)
	if k.session != nil && k.session.pid.Equal(child) {
		err, _ := reason.(error)
		k.post(&mail.Lost{From: mail.From{Generation: k.generation}, Err: errors.Join(messages.ErrConnectionLost, err), Era: k.era})
		k.awaitSession()
	}
}

// awaitSession sends the last message of a session that can no longer send it itself.
func (k *keeper) awaitSession() {
	gone, from := k.session.gone, mail.From{Generation: k.generation}
	k.spawn(func() {
		<-gone
		k.post(&mail.Ended{From: from})
	})
}
