package actors

import (
	"cmp"
	"fmt"
	"time"

	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A standby that has waited may have died or frozen unnoticed, so it is probed
// before it takes calls. It has vouchTimeout to answer, and a ping has nudgeAfter of that.
const vouchTimeout, nudgeAfter = 2 * time.Second, 50 * time.Millisecond

// standby is the state of a session that was started ahead of need.
type standby struct {
	waits     bool
	hello     *mail.Connected // held back, once it has started
	since     time.Time
	promotion *mail.Promote // once it is needed
}

func (s *session) standBy(hello *mail.Connected) {
	s.standby.hello, s.standby.since = hello, time.Now()
	s.tell(&mail.StandingBy{From: s.from})
	s.armKeepAlive()
	s.takeOver()
}

func (s *session) promote(m *mail.Promote) {
	s.standby.promotion = m
	s.takeOver()
}

// takeOver catches up with what has happened since the start, once both that and the need have come.
func (s *session) takeOver() {
	if s.standby.hello == nil || s.standby.promotion == nil || s.life.Err() != nil {
		return
	}
	hello, since, standing := *s.standby.hello, s.standby.since, s.standby.promotion.Standing
	s.standby = standby{}
	s.task(func() any {
		before, _ := s.conn.Heard()
		s.provoke(min(vouchTimeout, s.spec.ProbeTimeout), nudgeAfter)
		if after, _ := s.conn.Heard(); after == before {
			silent := fmt.Errorf("%w: %w: the standby does not answer", messages.ErrConnectionLost, messages.ErrUnresponsive)
			return &mail.Lost{From: s.from, Err: cmp.Or(s.conn.Err(), silent), Era: hello.Era}
		}
		s.restore(s.life, standing)
		if hello.Tools.Err != nil || s.conn.Outdated(messages.Tools) {
			hello.Tools = *s.fetch(s.life, messages.Tools)
		} else {
			aged := *hello.Tools.Listing // the keeper counts its time from now
			aged.TTL -= time.Since(since)
			hello.Tools.Listing = &aged
		}
		return &hello
	})
}
