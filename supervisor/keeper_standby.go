package supervisor

import (
	"context"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/mcpvisor/mcpvisor/internal/health"
	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A standby is a second session, started ahead of need. Promoted, it counts as
// a session that is starting, and has only to show that it is alive. The one
// that it replaces is retired: it finishes its calls beside it, and stops.
type standby struct {
	spare   *session
	waiting bool            // the spare has started
	pace    *health.Machine // of which only the backoff is used
	alarm   *time.Timer
	// handover is set while the host waits for the spare to replace a healthy
	// session, which then gets this long to finish its calls.
	handover time.Duration
}

func (s *setup) hasStandby() bool { return s.policy.Standby && s.remote() == nil }

// tendStandby starts a spare when one is due, and stops the retired sessions that are done.
func (k *keeper) tendStandby() {
	if !k.policy.Standby && len(k.sessions) < 2 && k.adopted == nil && k.session != nil {
		return
	}
	retired := false
	for _, s := range k.sessions {
		if s.patience != nil {
			retired = true
			k.tendRetired(s)
		}
	}
	b := &k.standby
	if !retired && k.adopted != nil && k.keys.dismissals == 0 {
		k.adopted <- true
		k.adopted = nil
	}
	switch wait := time.Until(b.pace.RetryAt()); {
	case b.handover > 0 && k.next != nil && k.next.ctx.Err() != nil:
		k.drainForNext() // Apply cannot wait for it any longer
	case b.handover > 0 && b.spare == nil && k.state != messages.Ready: // there is nothing left to hand over
		if k.dropSpare(); k.next != nil {
			k.drainForNext()
		}
	case b.spare != nil || retired || k.state != messages.Ready || !k.hasStandby(): // so there are never three
	case k.next != nil:
		b.spare = k.spawnSession(k.next.next, true)
	case wait <= 0 || b.handover > 0:
		b.spare = k.spawnSession(k.setup, true)
	case b.alarm == nil:
		b.alarm = time.AfterFunc(wait, k.nudge)
	default:
		b.alarm.Reset(wait)
	}
}

func (k *keeper) tendRetired(s *session) {
	if s.toldStop {
		return
	}
	for c := range k.line.flying {
		if c.session == s && s.live() && s.patience.Err() == nil {
			return
		}
	}
	k.tellStop(s.patience, s, errRestarted)
}

// retire takes a session out of service, and gives it some time to finish.
func (k *keeper) retire(s *session, limit time.Duration) {
	s.patience, s.hurry = context.WithTimeout(k.life, min(limit, k.policy.CloseTimeout))
	context.AfterFunc(s.patience, k.nudge)
}

func (k *keeper) dropSpare() {
	b := &k.standby
	if b.spare != nil {
		k.retire(b.spare, k.policy.CloseTimeout)
	}
	b.spare, b.waiting, b.handover = nil, false, 0
}

// beginHandover replaces a healthy session without a pause, if it can. The spare
// that is there will not do: it was started before whatever the host has changed.
func (k *keeper) beginHandover(s *setup, limit time.Duration) bool {
	if !k.hasStandby() || !s.hasStandby() || k.state != messages.Ready || k.standby.handover > 0 {
		return false
	}
	k.dropSpare()
	k.standby.handover = max(limit, time.Nanosecond)
	return true
}

func (k *keeper) standingBy(s *session) {
	b := &k.standby
	if s != b.spare {
		return
	}
	b.waiting = true
	b.pace.Step(health.Connected, time.Now())
	if b.handover > 0 {
		k.promote(b.handover)
	}
}

// promote puts the spare in the place of the session, which gets limit to finish.
func (k *keeper) promote(limit time.Duration) {
	k.retire(k.session, limit)
	k.session = nil
	if m := k.next; m != nil {
		context.AfterFunc(m.ctx, k.sessions[k.generation].hurry)
		k.adoptNext()
	} else {
		k.startSession()
	}
	k.dropFetches()
}

// takeSpare returns the spare, if there is one, on its way to taking calls.
func (k *keeper) takeSpare() *session {
	b := &k.standby
	s := b.spare
	if s != nil {
		k.actor.Send(s.pid, &mail.Promote{Standing: k.standing.snapshot()})
		b.spare, b.waiting, b.handover = nil, false, 0
		b.pace.Step(health.Stopped, time.Now())
	}
	return s
}

// spareLost costs the server nothing: the session in service goes on.
func (k *keeper) spareLost(err error) {
	k.config.Log.Write(zerolog.WarnLevel, func(e *zerolog.Event) { e.Err(err).Msg("standby down") })
	k.standby.pace.Step(health.Stopped, time.Now())
	k.lastErr = fmt.Errorf("the standby failed: %w", err)
	k.dropSpare()
	k.failRestarts(k.lastErr)
	if k.next != nil {
		k.drainForNext()
	}
}
