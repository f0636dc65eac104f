package supervisor

import (
	"context"
	"fmt"
	"time"

	"github.com/mcpvisor/mcpvisor/internal/health"
	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/messages"
)

// reconfigure gives a keeper another setup. adopted is told when it is in force, or never will be.
type reconfigure struct {
	mail.Quiet
	ctx     context.Context
	next    *setup
	adopted chan<- bool
	unwatch func() bool
	wasIdle bool
}

func (k *keeper) reconfigure(m *reconfigure) {
	if k.closing() {
		m.adopted <- false
		return
	}
	k.next, m.wasIdle = m, k.state == messages.Idle
	m.unwatch = context.AfterFunc(m.ctx, k.nudge)
	if !k.beginHandover(m.next, timeLeft(m.ctx)) {
		k.drainForNext()
	}
}

func (k *keeper) drainForNext() {
	if k.drain == nil {
		k.beginDrain(timeLeft(k.next.ctx), toNext)
	}
	k.next.unwatch()
	k.next.unwatch = context.AfterFunc(k.next.ctx, k.drain.end)
}

var errReplaced = fmt.Errorf("%w: the server that asked has been replaced, and its answers are not for another", messages.ErrConnectionLost)

// adoptNext puts the waiting setup in force.
func (k *keeper) adoptNext() {
	m := k.next
	k.next = nil
	m.unwatch()
	wasClosed := k.health.Breaker() == messages.BreakerClosed
	idle := m.wasIdle && m.next.described.Lazy && len(k.calls) == 0
	if k.transport != m.next.transport {
		for _, c := range k.openCalls() {
			if c.rounds > 0 && c.attempt == nil {
				k.fail(c, errReplaced)
			}
		}
	}
	if k.described.KeyedBy == "" && m.next.described.KeyedBy != "" {
		k.becomeKeyed()
	}
	k.takeOn(m.next, idle)
	k.dismissKeys(m.ctx, messages.Reconfigured)
	if !wasClosed {
		k.breakerChanged(messages.BreakerClosed)
	}
	k.adopted = m.adopted
}

// takeOn starts to work by a setup. The last one's tools stay in the catalog
// until a session lists its own, unless none is about to.
func (k *keeper) takeOn(s *setup, idle bool) {
	p := s.policy
	k.rules.repin(k.pins, s.pins)
	if s.described.LogLevel != k.described.LogLevel {
		k.standing.logLevel = s.described.LogLevel
	}
	k.setup, k.service, k.era, k.lastErr = s, s.remote(), protocol.EraUnknown, nil
	k.handle.keyedBy.Store(&s.described.KeyedBy)
	pace := health.Config{
		Initial: p.BackoffInitial, Max: p.BackoffMax, Jitter: p.BackoffJitter, Stable: p.BackoffReset,
		Threshold: p.BreakerThreshold, Cooldown: p.BreakerCooldown,
	}
	k.health, k.standby.pace = health.New(pace), health.New(pace)
	k.line.slots, k.line.replays = p.MaxInFlight, p.MaxReplays
	k.rules.filter, k.cachedAt, k.upkeep.usedAt = s.filter, time.Time{}, time.Now()

	tools := k.lists[messages.Tools]
	switch {
	case s.cached != nil && (idle || tools.good == nil):
		k.handle.hello.Store(s.cachedHello)
		k.offer(messages.Tools, s.cached)
	case idle && tools.good != nil:
		k.offer(messages.Tools, &protocol.Listing{List: messages.Tools})
		*tools = listState{}
		k.shelve(nil)
		k.handle.hello.Store(nil)
	case tools.good != nil:
		k.offer(messages.Tools, tools.good)
	}
	for _, l := range k.lists {
		l.provisional = true
	}
	if idle {
		k.setState(messages.Idle)
	} else {
		k.step(health.Tick)
	}
}
