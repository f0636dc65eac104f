package supervisor

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/internal/mail"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/transport"
)

// Nothing public makes an actor panic, so these send it a message that is malformed inside.
func TestActorsPanicIsACrashThatSettlesEveryCall(t *testing.T) {
	for name, crash := range map[string]func(*keeper){
		"keeper":  func(k *keeper) { k.post(&callDue{}) },
		"session": func(k *keeper) { k.tell(k.session.pid, &mail.Abandon{Overdue: true}) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := chaos.NewMemory(chaos.Script{})
				sup, _ := New(Options{})
				defer time.Sleep(time.Second) // protoactor's goroutine for dead letters
				defer sup.Close(t.Context())
				s, _ := sup.Add(Server{Name: "chaos", Policy: Policy{BackoffJitter: -1}, Transport: transport.Func(func(context.Context) (mcp.Transport, error) {
					pipe := server.Start()
					return &mcp.IOTransport{Reader: pipe, Writer: pipe}, nil
				})})
				events := sup.Events(t.Context())

				for _, backoff := range []time.Duration{0, 100 * time.Millisecond, 200 * time.Millisecond} {
					flying := newRequest(t.Context(), &mcp.CallToolParams{Name: chaos.Act, Arguments: chaos.Args("a", "hang")})
					ended := make(chan error)
					go func() { ended <- s.do(flying).err }()
					synctest.Wait()
					began := time.Now()
					crash(flying.keeper)

					if failed, ok := errors.AsType[*messages.CallError](<-ended); !ok || failed.Delivery != messages.Unknown {
						t.Fatalf("the call in flight ended with %v", failed)
					}
					if err := s.WaitReady(t.Context()); err != nil || time.Since(began) != backoff {
						t.Fatalf("ready after %v, want %v: %v", time.Since(began), backoff, err)
					}
				}
				if _, err := s.CallTool(t.Context(), &mcp.CallToolParams{Name: chaos.Act}); err != nil {
					t.Fatal(err)
				}
				panics := 0
				for len(events) > 0 {
					if p, ok := (<-events).(*messages.Panicked); ok && strings.Contains(p.Err.Stack, name+").Receive") {
						panics++
					}
				}
				if exits := server.Ledger().Count(chaos.Entry{Kind: chaos.Exit}); panics != 3 || exits != 3 {
					t.Errorf("%d panics were reported with their stacks and %d connections ended, want 3 of each", panics, exits)
				}
			})
		})
	}
}
