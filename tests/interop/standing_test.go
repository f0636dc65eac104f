//go:build interop && unix

package interop

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"

	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

func TestSubscriptionSurvivesAKill(t *testing.T) {
	check := func(t *testing.T, r *rig, uri string, touch func()) {
		must(t, r.Subscribe(r.ctx, &mcp.SubscribeParams{URI: uri}))
		updated := func(since uint64) {
			touch()
			await(r, func(e *messages.ResourceUpdated) bool { return e.URI == uri && e.Generation >= since })
		}
		// The modern server's updates are 3 s apart, so only the later one is awaited.
		if r.server.protocol == legacy {
			updated(r.ready.Generation)
		}
		r.kill()
		missed := await(r, func(*messages.UpdatesMissed) bool { return true })
		if !slices.Equal(missed.URIs, []string{uri}) {
			t.Errorf("updates were missed for %q, want %s", missed.URIs, uri)
		}
		updated(missed.Generation)
		must(t, r.Unsubscribe(r.ctx, &mcp.UnsubscribeParams{URI: uri}))
	}
	each(t, []server{everything[0], everythingOverHTTP[0]}, func(t *testing.T, r *rig) {
		check(t, r, "demo://resource/dynamic/text/1", func() {
			r.expect(r.ctx, exchange{tool: "toggle-subscriber-updates", want: "Started"})
		})
	})
	each(t, []server{conformance, conformanceOverHTTP[0]}, func(t *testing.T, r *rig) {
		check(t, r, "test://watched-resource", func() {})
	})
}

// serverLog takes, from the host's log, the text of what servers logged.
type serverLog chan string

func (l serverLog) Write(line []byte) (int, error) {
	var record struct{ Message, Data string }
	if json.Unmarshal(line, &record) == nil && record.Message == "server log" {
		select {
		case l <- record.Data:
		default:
		}
	}
	return len(line), nil
}

// next checks the next thing that the server logs.
func (l serverLog) next(r *rig, want string) {
	r.t.Helper()
	select {
	case got := <-l:
		if !strings.Contains(got, want) {
			r.t.Fatalf("the server logged %q, want %q", got, want)
		}
	case <-r.ctx.Done():
		r.t.Fatalf("the server never logged %q", want)
	}
}

func TestLogLevelSurvivesAKill(t *testing.T) {
	run := func(s server, level mcp.LoggingLevel, test func(*rig, serverLog)) {
		t.Run(s.name, func(t *testing.T) {
			log := make(serverLog, 64)
			test(startWith(t, s, supervisor.Options{Logger: zerolog.New(log)}, supervisor.Server{LogLevel: level}), log)
		})
	}
	setLevel := func(r *rig, level mcp.LoggingLevel) {
		must(r.t, r.SetLoggingLevel(r.ctx, &mcp.SetLoggingLevelParams{Level: level}))
	}

	// It logs each subscribe and unsubscribe at info, unless a higher level is set.
	run(everything[0], "info", func(r *rig, log serverLog) {
		mention := func(uri string) {
			must(r.t, r.Subscribe(r.ctx, &mcp.SubscribeParams{URI: uri}))
			must(r.t, r.Unsubscribe(r.ctx, &mcp.UnsubscribeParams{URI: uri}))
		}
		setLevel(r, "error")
		r.kill()
		r.recovers()
		mention("demo://unheard")
		setLevel(r, "info")
		mention("demo://heard")
		log.next(r, "demo://heard")
	})

	// It reports the level that it was given.
	run(python, "notice", func(r *rig, log serverLog) {
		r.expect(r.ctx, exchange{tool: "log_level", want: "Level: notice"})
		log.next(r, "The level is notice")
		setLevel(r, "warning")
		r.kill()
		r.recovers()
		r.expect(r.ctx, exchange{tool: "log_level", want: "Level: warning"})
		log.next(r, "The level is warning")
	})

	// It logs at info, and only for a request that carries such a level.
	for _, s := range []server{conformance, conformanceOverHTTP[1]} {
		run(s, "error", func(r *rig, log serverLog) {
			logging := exchange{tool: "test_tool_with_logging", want: "executed"}
			r.expect(r.ctx, exchange{tool: "test_logging_tool"})
			setLevel(r, "info")
			r.kill()
			r.recovers()
			r.expect(r.ctx, logging)
			for _, want := range []string{"started", "processing", "completed"} {
				log.next(r, want)
			}
		})
	}
}
