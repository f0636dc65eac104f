package tests

import (
	"context"
	"fmt"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// A pair is a server with a standby. It takes a second to start, and each session is a server of its own.
type pair struct {
	*rig
	mu       sync.Mutex
	script   chaos.Script
	sessions []*chaos.Memory
}

func withStandby(t *testing.T, era chaos.Era, sending ...mcp.Middleware) *pair {
	p := &pair{script: everything(era)}
	p.script.SlowStart = time.Second
	p.rig = add(t, newSupervisor(t, supervisor.Options{SendingMiddleware: sending}), p.describe(), chaos.NewMemory(chaos.Script{}).Server)
	pass(time.Minute)
	equal(t, "a standby is ready", p.Status().Standby, true)
	return p
}

func (p *pair) describe() supervisor.Server {
	return supervisor.Server{Name: "chaos", Policy: supervisor.Policy{Standby: true, MaxInFlight: 4}, Transport: transport.Func(func(context.Context) (mcp.Transport, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.sessions = append(p.sessions, chaos.NewMemory(p.script))
		pipe := p.sessions[len(p.sessions)-1].Start()
		return &mcp.IOTransport{Reader: pipe, Writer: pipe}, nil
	})}
}

func (p *pair) session(generation int) *chaos.Memory {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sessions[generation-1]
}

func (p *pair) failStarts(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.script.FailStarts = n
}

func (p *pair) living() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.sessions {
		n += 1 - m.Ledger().Count(chaos.Entry{Kind: chaos.Exit})
	}
	return n
}

func TestStandbyTakesOverAtOnceAndIsReplaced(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		p := withStandby(t, era)
		must(t, p.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "chaos://a"}))
		equal(t, "the standby's subscriptions", p.session(2).Ledger().Count(chaos.Entry{Kind: chaos.Subscribe}), 0)
		for generation := 1; generation <= 3; generation++ {
			unsafe, safe := p.queue(t.Context(), chaos.Act, "unsafe", "hang"), p.queue(t.Context(), chaos.Read, "safe", "sleep 1s")
			p.session(generation).Kill()
			(<-unsafe).failed(t, messages.Unknown, messages.ErrConnectionLost)
			got := <-safe
			got.is(t, "done safe")
			equal(t, "time", got.took, time.Second)
			equal(t, "subscriptions", p.session(generation+1).Ledger().Count(chaos.Entry{Kind: chaos.Subscribe}), 1)
			pass(time.Minute)
			equal(t, "living sessions", p.living(), 2)
		}
		must(t, p.sup.Close(t.Context()))
		equal(t, "living sessions", p.living(), 0)
	})
}

func TestStandbyThatDiedOrFrozeNeverGetsACall(t *testing.T) {
	for name, spoil := range map[string]func(*chaos.Memory){
		"died earlier":     func(m *chaos.Memory) { m.Kill(); synctest.Wait() },
		"died at the same": (*chaos.Memory).Kill,
		"froze":            func(m *chaos.Memory) { _ = m.Set(chaos.Script{Frozen: true}) },
	} {
		t.Run(name, func(t *testing.T) {
			inBothEras(t, func(t *testing.T, era chaos.Era) {
				p := withStandby(t, era)
				events := p.sup.Events(t.Context())
				spoil(p.session(2))
				p.session(1).Kill()
				equal(t, "the next to be ready", next(t, events, to(messages.Ready)).Generation, 3)
				p.call(t.Context(), chaos.Act, "a").is(t, "done a")
			})
		})
	}
}

func TestStandbyThatCannotStartIsPacedAndCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withStandby(t, chaos.Modern)
		p.failStarts(chaos.UntilHealed)
		p.session(2).Kill()
		pass(10 * time.Minute)
		mentions(t, p.Restart(t.Context()), "standby failed")
		status := p.Status()
		equal(t, "the server", fmt.Sprint(status.State, status.Generation, status.Failures, status.Standby), "ready1 0 false")
		p.failStarts(0)
		pass(time.Minute)
		equal(t, "a standby is ready", p.Status().Standby, true)
		if starts := len(p.sessions); starts > 40 {
			t.Errorf("%d starts in 11 minutes", starts)
		}
	})
}

func TestPlannedReplacementWithAStandbyPausesNoCall(t *testing.T) {
	for name, replace := range map[string]func(*pair) error{
		"restart": func(p *pair) error { return p.Restart(context.Background()) },
		"reload":  func(p *pair) error { return p.sup.Apply(context.Background(), []supervisor.Server{p.describe()}) },
	} {
		t.Run(name, func(t *testing.T) {
			inBothEras(t, func(t *testing.T, era chaos.Era) {
				p := withStandby(t, era)
				long := p.queue(t.Context(), chaos.Act, "long", "sleep 5s")
				replaced := make(chan error, 1)
				go func() { replaced <- replace(p) }()
				for range 100 {
					got := p.call(t.Context(), chaos.Act, "")
					must(t, got.err)
					equal(t, "time", got.took, 0)
					pass(70 * time.Millisecond)
				}
				must(t, <-replaced)
				(<-long).is(t, "done long")
				equal(t, "the generation, which is not the old standby's", p.Status().Generation, 3)
				pass(time.Minute)
				equal(t, "living sessions", p.living(), 2)
			})
		})
	}
}

// lateAfter holds back the outcome of each request of a method, once the server has given it.
func lateAfter(method string, delay time.Duration) mcp.Middleware {
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, m string, req mcp.Request) (mcp.Result, error) {
			if m == method {
				defer time.Sleep(delay)
			}
			return next(ctx, m, req)
		}
	}
}

func TestStandbysListingAgesWhileItWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withStandby(t, chaos.Modern)
		changed := p.script
		changed.ExtraTools = 1
		before := len(p.tools())
		must(t, p.session(2).Set(changed))
		pass(2 * changed.TTL)
		p.session(1).Kill()
		pass(time.Millisecond)
		equal(t, "tools", len(p.tools()), before+1)
	})
}

func TestChangeAnnouncedJustAfterTheFirstListingIsFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := supervisor.Options{SendingMiddleware: []mcp.Middleware{lateAfter("tools/list", time.Second)}}
		server := mcp.NewServer(&mcp.Implementation{Name: "growing"}, nil)
		grow := func(name string) {
			server.AddTool(&mcp.Tool{Name: name, InputSchema: map[string]any{"type": "object"}}, nil)
		}
		grow("first")
		session, err := newSupervisor(t, options).Add(supervisor.Server{Name: "growing", Transport: transport.Func(func(ctx context.Context) (mcp.Transport, error) {
			ours, theirs := mcp.NewInMemoryTransports()
			_, err := server.Connect(context.WithoutCancel(ctx), theirs, nil)
			return ours, err
		})})
		must(t, err)
		pass(time.Second / 2)
		grow("second")
		pass(time.Minute)
		equal(t, "tools", session.Status().Listings[messages.Tools].Items, 2)
	})
}

func TestSubscriptionGrantedAsTheStandbyTakesOverReachesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withStandby(t, chaos.Legacy, lateAfter("resources/subscribe", 100*time.Millisecond))
		subscribed := make(chan error, 1)
		go func() { subscribed <- p.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "chaos://a"}) }()
		synctest.Wait()
		p.session(1).Kill()
		must(t, <-subscribed)
		pass(time.Minute)
		equal(t, "subscriptions", p.session(2).Ledger().Count(chaos.Entry{Kind: chaos.Subscribe}), 1)
	})
}

type slowCloser struct {
	io.ReadWriteCloser
	wait func()
}

func (c slowCloser) Close() error {
	c.wait()
	return c.ReadWriteCloser.Close()
}

func TestCloseReportsAStandbyThatWouldNotStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sup, err := supervisor.New(supervisor.Options{})
		must(t, err)
		m, dials, release := chaos.NewMemory(chaos.Script{}), 0, make(chan struct{})
		defer close(release)
		r := add(t, sup, supervisor.Server{Name: "chaos", Policy: supervisor.Policy{Standby: true}, Transport: transport.Func(func(context.Context) (mcp.Transport, error) {
			pipe := slowCloser{m.Start(), func() {}}
			if dials++; dials == 2 {
				pipe.wait = func() { <-release }
			}
			return &mcp.IOTransport{Reader: pipe, Writer: pipe}, nil
		})}, m.Server)
		pass(time.Minute)
		r.queue(t.Context(), chaos.Act, "long", "sleep 20s")
		mentions(t, sup.Close(t.Context()), "did not stop cleanly")
	})
}

func TestRestartWhileTheLastOneFinishesStartsNoThirdProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withStandby(t, chaos.Legacy)
		flying := p.queue(t.Context(), chaos.Act, "a", "sleep 10s")
		must(t, p.Restart(t.Context()))
		restarted := make(chan error)
		go func() { restarted <- p.Restart(t.Context()) }()
		pass(time.Second / 2)
		equal(t, "at most two processes", p.living() <= 2, true)
		must(t, <-restarted)
		(<-flying).is(t, "done a")
	})
}
