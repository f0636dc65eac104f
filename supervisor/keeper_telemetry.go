package supervisor

import (
	"errors"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"

	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/internal/telemetry"
	"github.com/mcpvisor/mcpvisor/messages"
)

// An account is a call's part in being counted and traced.
type account struct {
	arrived time.Time    // at the server's own keeper
	tally   *sharedTally // nil for what is not counted
	// notes is nil if telemetry is off. The calls that a wrapper makes write in those of the call it wraps.
	notes *telemetry.Call
}

func (s *Supervisor) startTelemetry() (err error) {
	s.telemetry, err = telemetry.New(telemetry.Config{
		Tracers: s.options.TracerProvider, Meters: s.options.MeterProvider,
		Statuses: func() (all []messages.Status) {
			for _, session := range s.Sessions() {
				if all = append(all, session.Status()); session.KeyedBy() != "" {
					all = append(all, session.Keys()...)
				}
			}
			return all
		},
		Panicked: func(err error) {
			crash, _ := errors.AsType[*messages.PanicError](err)
			s.events.Publish(&messages.Panicked{Origin: messages.Origin{Time: time.Now()}, Err: crash})
			s.log.Write(zerolog.ErrorLevel, func(e *zerolog.Event) {
				e.Err(crash).Str("stack", crash.Stack).Msg("panic recovered in a tracer or a meter")
			})
		},
	})
	return err
}

// openAccount runs each time that a call arrives. Only the first counts.
func (k *keeper) openAccount(c *call) {
	switch {
	case c.outer != nil:
		c.notes = c.outer.notes
	case c.params != nil && c.arrived.IsZero():
		if c.arrived = time.Now(); c.goal == goalReply {
			c.tally = k.handle.tally
		}
		c.notes = k.telemetry.Begin(c.ctx, k.name, c.method, c.name, c.arrived)
	}
}

// openSpan has a call's span started while the call keeps its place in the line.
func (k *keeper) openSpan(c *call) {
	if c.notes == nil || c.goal != goalReply || c.outer != nil {
		return
	}
	k.identify(c)
	c.notes.Open(timeLeft(c.ctx)/2, k.nudge)
}

// identify notes what only the keeper knows of a call.
func (k *keeper) identify(c *call) {
	if c.notes == nil || c.outer != nil {
		return
	}
	var listing *protocol.Listing
	if c.method == "tools/call" {
		listing = k.lists[messages.Tools].good
	} else if l := k.lists[messages.Prompts]; l != nil && c.method == "prompts/get" {
		listing = l.good
	}
	var version string
	if k.hello != nil {
		version = k.hello.ProtocolVersion
	}
	c.notes.Know(listing.Find(c.name) != nil, version)
}

func (c *call) closeAccount(o outcome) {
	if c.outer != nil || (c.tally == nil && c.notes == nil) {
		return
	}
	result, _ := o.result.(*mcp.CallToolResult)
	end := telemetry.Outcome{At: time.Now(), Err: o.err, ToolError: result != nil && result.IsError}
	if c.tally != nil {
		c.tally.countCall(end.At.Sub(c.arrived), end.Err != nil, end.ToolError)
	}
	c.notes.End(end)
}

// countStart runs before the state changes. A first session, or one after idleness, is no restart.
func (k *keeper) countStart() {
	if k.generation == 0 {
		k.telemetry.Started(k.name)
	} else if k.state != messages.Idle {
		k.handle.tally.countRestart()
		k.telemetry.Restarted(k.name, k.state == messages.Down || k.state == messages.NeedsLogin)
	}
}

func (k *keeper) measureSession(s *session) {
	if !s.connected {
		return
	}
	failure := s.endedBy
	if errors.Is(failure, errRemoved) || errors.Is(failure, errRestarted) {
		failure = nil
	}
	k.telemetry.SessionEnded(k.name, time.Since(s.since), failure)
}
