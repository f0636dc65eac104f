package tests

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

func limited(limits supervisor.KeyLimits) supervisor.Options {
	return supervisor.Options{KeyLimits: limits}
}

// reload begins to apply a change to the description.
func (r *keyedRig) reload(ctx context.Context) <-chan error {
	r.described.Policy.MaxRounds++
	applied, described := make(chan error, 1), r.described
	go func() { applied <- r.sup.Apply(ctx, []supervisor.Server{described}) }()
	synctest.Wait()
	return applied
}

func TestKeyThatTheHostTurnsDownEvictsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{}, limited(supervisor.KeyLimits{MaxSessions: 1}), supervisor.Policy{})
		r.serves("ann", "a")
		r.call(r.as("stranger"), chaos.Act, "s").failed(t, messages.NotSent, errStranger)
		r.has("ann:ready")
	})
}

func TestOnlyACallMakesAKeyRecent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{}, limited(supervisor.KeyLimits{MaxSessions: 2}), supervisor.Policy{IdleTimeout: time.Minute})
		r.serves("ann", "a")
		pass(50 * time.Second)
		r.serves("bob", "b")
		pass(20 * time.Second)
		r.has("ann:idle bob:ready")
		r.serves("cy", "c")
		r.has("bob:ready cy:ready")
	})
}

func TestKeysProcessCountsThoughDiscoveryHasNone(t *testing.T) {
	web := newSite(t, chaos.Script{}).start()
	sup, memory := newSupervisor(t, limited(supervisor.KeyLimits{MaxProcesses: 1})), chaos.NewMemory(chaos.Script{})
	r := add(t, sup, supervisor.Server{Name: "chaos", KeyedBy: "user", Transport: transport.Keyed(func(_ context.Context, key string) (transport.Transport, error) {
		if key == "" {
			return transport.HTTP{URL: web.web.URL}, nil
		}
		return memoryTransport(memory), nil
	})}, memory.Server)
	for _, key := range []string{"ann", "bob"} {
		r.call(supervisor.WithKey(t.Context(), key), chaos.Act, key).is(t, "done "+key)
	}
	equal(t, "sessions", len(r.Keys()), 1)
}

func TestOneCrashDoesNotMakeAQuietKeyDead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{Resources: true, Subscriptions: true}, supervisor.Options{}, supervisor.Policy{})
		r.serves("ann", "a")
		must(t, r.Subscribe(r.as("watcher"), &mcp.SubscribeParams{URI: "chaos://a"}))
		pass(5 * time.Minute)
		must(t, r.of("ann").Set(chaos.Script{FailStarts: 2}))
		must(t, r.of("watcher").Set(chaos.Script{Resources: true, Subscriptions: true, FailStarts: chaos.UntilHealed}))
		r.of("ann").Kill()
		r.of("watcher").Kill()
		pass(2 * time.Minute)
		must(t, r.of("watcher").Heal())
		pass(time.Minute)
		r.has("ann:ready watcher:ready")
		equal(t, "subscriptions made", r.of("watcher").Ledger().Count(chaos.Entry{Kind: chaos.Subscribe}), 2)
	})
}

func TestMaxCallTimeCountsTheWaitForAKeysStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{}, limited(supervisor.KeyLimits{StartsPerSecond: 1}), supervisor.Policy{MaxCallTime: 2500 * time.Millisecond})
		var calls []<-chan reply
		for i := range 5 {
			calls = append(calls, r.queue(r.as(fmt.Sprint("user", i)), chaos.Act, "a", "hang"))
		}
		for i, call := range calls {
			got := <-call
			got.failed(t, map[bool]messages.Delivery{true: messages.Unknown, false: messages.NotSent}[i < 3], messages.ErrTimeout)
			equal(t, "its time", got.took, 2500*time.Millisecond)
		}
	})
}

func TestReleaseEndsTheCallsThatWaitForTheKeysStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{}, limited(supervisor.KeyLimits{StartsPerSecond: 1}), supervisor.Policy{})
		flying, queued := r.queue(r.as("ann"), chaos.Act, "a", "sleep 5s"), r.queue(r.as("ann"), chaos.Act, "q")
		held := r.queue(r.as("bob"), chaos.Act, "b")
		must(t, r.Release(t.Context(), "bob"))
		must(t, r.Release(t.Context(), "ann"))
		(<-flying).is(t, "done a")
		for _, got := range []reply{<-held, <-queued} {
			got.failed(t, messages.NotSent, messages.ErrClosed)
			mentions(t, got.err, "released")
		}
		r.has("")
	})
}

func TestCallFromInsideAQuestionDoesNotWaitForItsKeysNextSession(t *testing.T) {
	for name, nestedErr := range map[string]error{"reload": nil, "release": messages.ErrClosed} {
		t.Run(name, func(t *testing.T) {
			inBothEras(t, func(t *testing.T, era chaos.Era) {
				r := keyed(t, chaos.Script{Era: era}, supervisor.Options{}, supervisor.Policy{MaxInFlight: 2})
				var nested reply
				outer := r.queue(supervisor.WithRequester(r.as("ann"), supervisor.Requester{Elicit: func(ctx context.Context, _ *mcp.ElicitParams) (*mcp.ElicitResult, error) {
					time.Sleep(time.Second)
					nested = r.call(ctx, chaos.Act, "nested")
					return &mcp.ElicitResult{Action: "decline"}, nil
				}}), chaos.Act, "a", "ask")
				if name == "reload" {
					must(t, <-r.reload(t.Context()))
				} else {
					must(t, r.Release(t.Context(), "ann"))
				}
				got := <-outer
				must(t, got.err)
				equal(t, "the outer call's time", got.took, time.Second)
				if nestedErr == nil {
					nested.is(t, "done nested")
				} else {
					nested.failed(t, messages.NotSent, nestedErr)
				}
			})
		})
	}
}

func TestReloadThatBringsKeysRunsNoKeysCallOnTheServersOwnSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{Resources: true, Subscriptions: true}, supervisor.Options{}, supervisor.Policy{})
		r.described.KeyedBy = ""
		must(t, <-r.reload(t.Context()))
		must(t, r.Subscribe(r.as("ann"), &mcp.SubscribeParams{URI: "chaos://a"}))
		flying := r.queue(r.as("ann"), chaos.Act, "a", "sleep 5s")

		r.described.KeyedBy = "user"
		applied := r.reload(t.Context())
		r.call(r.as("bob"), chaos.Act, "b").failed(t, messages.NotSent, messages.ErrClosed)
		must(t, <-applied)
		(<-flying).is(t, "done a")
		r.serves("bob", "b")
		equal(t, "bob's calls on the server's own session", r.requests("b"), 0)
		pass(time.Minute)
		equal(t, "its state, with no subscription to keep it", r.Status().State, messages.Idle)
	})
}

func TestReloadThatEndsKeysLosesNoHeldCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{}, limited(supervisor.KeyLimits{StartsPerSecond: 1}), supervisor.Policy{})
		r.serves("ann", "a")
		held := r.queue(r.as("bob"), chaos.Act, "b")
		r.described.KeyedBy = ""
		must(t, <-r.reload(t.Context()))
		(<-held).is(t, "done b")
		equal(t, "runs on the shared session", r.ledger.Runs("b"), 1)
		r.has("")
	})
}

func TestKeysCallHasATrueVerdictWhenTheHostStopsTheServersActor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		system := actor.NewActorSystem()
		// The middleware keeps the call's end from overtaking the server's.
		slow := func(next mcp.MethodHandler) mcp.MethodHandler {
			return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
				defer time.Sleep(100 * time.Millisecond)
				return next(ctx, method, request)
			}
		}
		r := keyed(t, chaos.Script{}, supervisor.Options{ActorSystem: system, SendingMiddleware: []mcp.Middleware{slow}}, supervisor.Policy{})
		flying := r.queue(r.as("ann"), chaos.Act, "a", "run", "hang")
		pass(time.Minute)
		equal(t, "runs", r.of("ann").Ledger().Runs("a"), 1)
		system.Root.Stop(r.PID())
		(<-flying).failed(t, messages.Unknown, messages.ErrClosed)
		pass(2 * time.Second) // protoactor's goroutine for dead letters
	})
}

func TestMaxAgeOutlivesASpareThatFailsToStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{}, supervisor.Policy{Standby: true, MaxAge: time.Minute}).ready()
		pass(time.Second)
		must(t, r.server.Set(chaos.Script{FailStarts: 1}))
		pass(time.Minute + 5*time.Second)
		equal(t, "it was replaced", r.Status().Generation > 1, true)
	})
}

// BenchmarkNewKey measures a key's first call when it has to evict, which should cost the same at any cap.
func BenchmarkNewKey(b *testing.B) {
	for _, keys := range []int{100, 10_000} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			sup, err := supervisor.New(limited(supervisor.KeyLimits{MaxSessions: keys, MaxProcesses: keys, StartsPerSecond: 1e6}))
			if err != nil {
				b.Fatal(err)
			}
			defer sup.Close(b.Context())
			s, err := sup.Add(supervisor.Server{Name: "chaos", KeyedBy: "user", Transport: transport.Keyed(func(context.Context, string) (transport.Transport, error) {
				return memoryTransport(chaos.NewMemory(chaos.Script{})), nil
			})})
			for i := 0; err == nil && (i < keys || b.Loop()); i++ {
				err = s.Ping(supervisor.WithKey(b.Context(), fmt.Sprint(i)), nil)
			}
			if err != nil {
				b.Fatal(err)
			}
		})
	}
}
