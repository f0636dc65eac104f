package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/actors"
	"github.com/mcpvisor/mcpvisor/internal/health"
	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/internal/mailbox"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/internal/wire"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A session is what a keeper knows of its child.
type session struct {
	generation uint64
	pid        *actor.PID
	process    int       // its id, once it has connected
	since      time.Time // when it did
	gone       <-chan struct{}
	connected  bool
	modern     bool
	endedBy    error // why it takes no more calls, once it does not
	toldStop   bool

	// These are set once it is retired.
	patience context.Context // ends when it has had its time to finish
	hurry    context.CancelFunc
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
		if event.Err = k.lastErr; k.standby.spare == nil {
			event.RetryIn = max(0, time.Until(k.health.RetryAt()))
		}
	}
	k.emit(event)
	k.reportRest("")
	k.watchState()
}

func (k *keeper) startSession() {
	k.countStart()
	if k.session = k.takeSpare(); k.session == nil {
		k.session = k.spawnSession(k.setup, false)
	}
	k.generation = k.session.generation
	k.setState(messages.Starting)
}

func (k *keeper) spawnSession(s *setup, spare bool) *session {
	generation := k.handle.generations.Add(1)
	origin := messages.Origin{Server: k.name, Key: k.key, Generation: generation}
	spec := mail.Spec{
		Generation: generation, Config: s.config, Standby: spare, Standing: k.standing.snapshot(), Workers: &k.workers,
		Hooks: protocol.Hooks{
			Ask:   k.relayQuestion(s, generation),
			Event: func(event messages.Event) { k.relay(now(origin), event) },
			Log:   func(message *mcp.LoggingMessageParams, causes []*protocol.Call) { k.relayLog(origin, message, causes) },
		},
		StartTimeout: s.policy.StartTimeout, ProbeTimeout: s.policy.ProbeTimeout, RefreshTimeout: s.policy.RefreshTimeout,
		KeepAlive: s.policy.KeepAlive, IsFailure: s.policy.IsFailure,
		Gone: make(chan struct{}),
	}
	if s.described.Legacy {
		spec.Era = protocol.EraLegacy
	} else if s == k.setup {
		spec.Era = k.era
	}
	props := actor.PropsFromProducer(func() actor.Actor { return actors.NewSession(spec) },
		actor.WithMailbox(mailbox.Producer(nil, nil)))
	child := &session{generation: generation, pid: k.actor.SpawnPrefix(props, "session"), gone: spec.Gone}
	k.sessions[child.generation] = child
	return child
}

// fromSession takes a session's message. Only the session in service speaks for the server.
func (k *keeper) fromSession(s *session, msg any) {
	switch m := msg.(type) {
	case *mail.Finished:
		k.finished(m)
	case *mail.StandingBy:
		k.standingBy(s)
	case *mail.Lost:
		if s == k.session {
			k.era = m.Era
		}
		k.lost(s, m.Err)
	case *mail.Ended:
		k.ended(s, m.Err)
	}
	if s != k.session {
		return
	}
	switch m := msg.(type) {
	case *mail.Connected:
		k.connected(m)
	case *mail.Listed:
		k.listed(m)
	case *mail.Changed:
		k.listChanged(m.List)
	}
}

func (k *keeper) connected(m *mail.Connected) {
	if k.session.endedBy != nil {
		return
	}
	k.session.connected, k.session.modern, k.session.process, k.session.since = true, m.Modern, m.PID, time.Now()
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
func (k *keeper) lost(s *session, err error) {
	if s.endedBy != nil {
		return
	}
	s.endedBy = k.secrets.MaskError(err)
	k.reportPanic(err)
	if s == k.standby.spare {
		k.spareLost(s.endedBy)
	}
	if s != k.session {
		return
	}
	if k.lastErr = s.endedBy; !s.connected {
		k.lastErr = fmt.Errorf("start failed: %w", s.endedBy)
	}
	if k.drain != nil {
		return
	}
	if k.service != nil && (errors.Is(err, messages.ErrUnresponsive) || errors.Is(err, messages.ErrTimeout)) {
		k.distrust()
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
	if k.standby.spare != nil {
		k.promote(k.policy.CloseTimeout)
	} else {
		k.failRestarts(k.lastErr)
	}
}

func (k *keeper) failRestarts(cause error) {
	for _, c := range waiting(&k.parked) {
		if c.goal == goalRestart {
			k.fail(c, cause)
		}
	}
}

// ended takes the news that nothing is left of a session.
func (k *keeper) ended(s *session, leftOver error) {
	k.lost(s, messages.ErrConnectionLost)
	for attempt, c := range k.attempts {
		if c.session == s {
			k.finished(&mail.Finished{Call: attempt, Err: s.endedBy})
		}
	}
	delete(k.sessions, s.generation)
	k.measureSession(s)
	if s.hurry != nil {
		s.hurry()
	}
	if leftOver != nil {
		k.leftOver, k.lastErr = leftOver, leftOver
	} else if !k.closing() {
		k.leftOver = nil
	}
	if s != k.session {
		return
	}
	if k.session = nil; k.drain == nil {
		k.step(health.Gone)
	}
}

func (k *keeper) tellStop(ctx context.Context, s *session, cause error) {
	s.toldStop, s.endedBy = true, cmp.Or(s.endedBy, cause)
	k.actor.Send(s.pid, &mail.Close{Context: ctx})
}

// HandleFailure implements [actor.SupervisorStrategy]: a session that panics is
// stopped, and replaced like one whose server crashed.
func (k *keeper) HandleFailure(_ *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	parent.StopChildren(child)
	for _, s := range k.sessions {
		if s.pid.Equal(child) {
			err, _ := reason.(error)
			k.post(&mail.Lost{From: mail.From{Generation: s.generation}, Err: errors.Join(messages.ErrConnectionLost, err), Era: k.era})
			k.awaitSession(s)
		}
	}
}

// awaitSession sends the last message of a session that can no longer send it itself.
func (k *keeper) awaitSession(s *session) {
	k.spawn(func() {
		<-s.gone
		k.post(&mail.Ended{From: mail.From{Generation: s.generation}})
	})
}
