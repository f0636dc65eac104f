// Package health decides when a server restarts and which calls it admits.
//
// A [Machine] is pure: an event and a time go in, effects come out. It has no
// clock, no goroutine and no lock, and belongs to one keeper. Only the jitter
// of its delays is left to chance.
package health

import (
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/mcpvisor/mcpvisor/messages"
)

// Config holds a machine's constants.
type Config struct {
	// The first restart is immediate. Later ones wait Initial, doubling up to
	// Max, give or take the fraction Jitter.
	Initial, Max time.Duration
	Jitter       float64
	// Stable is how long a session must stay up to reset the backoff.
	Stable time.Duration
	// Threshold failures in a row open the breaker for Cooldown.
	Threshold int
	Cooldown  time.Duration
}

// An Event is an input to the machine.
type Event string

// The events.
const (
	// Tick: time has passed. The first one starts the first session.
	Tick Event = "tick"
	// Connected: the session finished its start.
	Connected Event = "connected"
	// Crashed: the session failed to start, or its connection was lost.
	Crashed Event = "crashed"
	// Stopped: the session is ending, or cannot start, through no fault of the server.
	Stopped Event = "stopped"
	// Gone: nothing is left of the session.
	Gone Event = "gone"
	// Restart: there is no session, and the host wants one now.
	Restart Event = "restart"

	// Call: a call asks to be admitted.
	Call Event = "call"
	// Answered: the server replied to a call.
	Answered Event = "answered"
	// Failed: a call failed in a way that counts against the server.
	Failed Event = "failed"
	// TrialEnded: the trial call ended, and showed nothing about the server.
	TrialEnded Event = "trial-ended"
)

// Effects is what the keeper must do after a step.
type Effects struct {
	// Start a new session.
	Start bool
	// Refuse the call that asked.
	Refuse bool
	// Trial says that the call that asked is the one a half-open breaker admits.
	Trial bool
	// Breaker is the breaker's new state, or empty if it has not changed.
	Breaker messages.Breaker
}

// A Machine paces one server's restarts and keeps its breaker.
type Machine struct {
	config Config

	delays     *backoff.ExponentialBackOff
	crashed    bool      // since the backoff was last reset
	hasSession bool      // from Start until Gone
	upSince    time.Time // zero unless connected
	retryAt    time.Time

	breaker  messages.Breaker
	failures int
	trialAt  time.Time // the end of the cooldown, while open
	onTrial  bool
}

// New returns a machine with no session and a closed breaker.
func New(c Config) *Machine {
	return &Machine{config: c, breaker: messages.BreakerClosed, delays: backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(c.Initial),
		backoff.WithMaxInterval(c.Max),
		backoff.WithMultiplier(2),
		backoff.WithRandomizationFactor(c.Jitter),
		backoff.WithMaxElapsedTime(0), // or it gives up after 15 minutes
	)}
}

// Step applies one event.
func (m *Machine) Step(event Event, now time.Time) (do Effects) {
	before := m.breaker
	if m.breaker == messages.BreakerOpen && !now.Before(m.trialAt) {
		m.setBreaker(messages.BreakerHalfOpen)
	}

	switch event {
	case Connected:
		m.upSince = now
		if m.breaker == messages.BreakerOpen {
			m.setBreaker(messages.BreakerHalfOpen)
		}
	case Crashed:
		m.backOff(now)
		m.countFailure(now)
	case Stopped:
		m.backOff(now)
	case Gone:
		m.hasSession = false
	case Restart:
		m.resetBackoff()
		m.hasSession, m.upSince, m.retryAt = false, time.Time{}, now
	case Call:
		do.Trial = m.breaker == messages.BreakerHalfOpen && !m.onTrial
		do.Refuse = m.breaker != messages.BreakerClosed && !do.Trial
		m.onTrial = m.onTrial || do.Trial
	case Answered:
		m.failures = 0
		m.setBreaker(messages.BreakerClosed)
	case Failed:
		m.countFailure(now)
	case TrialEnded:
		m.onTrial = false
	}

	if event != Call && !m.hasSession && !now.Before(m.retryAt) {
		m.hasSession, do.Start = true, true
	}
	if m.breaker != before {
		do.Breaker = m.breaker
	}
	return do
}

func (m *Machine) backOff(now time.Time) {
	// A handshake proves little: servers that crash on their first request
	// complete it every time. Only staying up resets the backoff.
	if !m.upSince.IsZero() && now.Sub(m.upSince) >= m.config.Stable {
		m.resetBackoff()
	}
	m.upSince, m.retryAt = time.Time{}, now
	if m.crashed {
		m.retryAt = now.Add(m.delays.NextBackOff())
	}
	m.crashed = true
}

// Postpone keeps the next session from starting before at, as the server has asked.
func (m *Machine) Postpone(at time.Time) {
	if at.After(m.retryAt) {
		m.retryAt = at
	}
}

func (m *Machine) resetBackoff() {
	m.crashed = false
	m.delays.Reset()
}

func (m *Machine) countFailure(now time.Time) {
	m.failures++
	if m.breaker != messages.BreakerOpen && m.failures >= m.config.Threshold {
		m.setBreaker(messages.BreakerOpen)
		m.trialAt = now.Add(m.config.Cooldown)
	}
}

func (m *Machine) setBreaker(b messages.Breaker) {
	m.breaker, m.onTrial, m.trialAt = b, false, time.Time{}
}

// Breaker returns the breaker's state.
func (m *Machine) Breaker() messages.Breaker { return m.breaker }

// Failures returns the number of failures since the last answered call.
func (m *Machine) Failures() int { return m.failures }

// RetryAt returns the earliest time for the session that follows a failed one.
func (m *Machine) RetryAt() time.Time { return m.retryAt }

// TrialAt returns the end of the cooldown, or zero unless the breaker is open.
func (m *Machine) TrialAt() time.Time { return m.trialAt }

// Wake returns when the machine next needs a [Tick], or zero if it needs none.
func (m *Machine) Wake() time.Time {
	if !m.hasSession && (m.trialAt.IsZero() || m.retryAt.Before(m.trialAt)) {
		return m.retryAt
	}
	return m.trialAt
}
