package tests

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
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

// A keyedRig is a keyed server behind which each key has a chaos server of its own.
type keyedRig struct {
	*rig
	described supervisor.Server
	events    <-chan messages.Event

	mu      sync.Mutex
	servers map[string]*chaos.Memory
	script  chaos.Script
}

func keyed(t *testing.T, script chaos.Script, options supervisor.Options, policy supervisor.Policy) *keyedRig {
	t.Helper()
	r := &keyedRig{servers: map[string]*chaos.Memory{}, script: script}
	sup := newSupervisor(t, options)
	r.events = sup.Events(t.Context())
	r.described = supervisor.Server{Name: "chaos", KeyedBy: "user", Policy: policy, Transport: transport.Keyed(
		func(_ context.Context, key string) (transport.Transport, error) {
			if key == "stranger" {
				return nil, errStranger
			}
			return memoryTransport(r.of(key)), nil
		})}
	r.rig = add(t, sup, r.described, r.of("").Server)
	return r
}

var errStranger = errors.New("no such user")

func (r *keyedRig) of(key string) *chaos.Memory {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.servers[key] == nil {
		r.servers[key] = chaos.NewMemory(r.script)
	}
	return r.servers[key]
}

func (r *keyedRig) as(key string) context.Context { return supervisor.WithKey(r.t.Context(), key) }

func (r *keyedRig) serves(key, id string) {
	r.t.Helper()
	r.call(r.as(key), chaos.Act, id).is(r.t, "done "+id)
	equal(r.t, "runs on "+key+"'s server", r.of(key).Ledger().Runs(id), 1)
}

func (r *keyedRig) starts(key string) int {
	return r.of(key).Ledger().Count(chaos.Entry{Kind: chaos.Start})
}

func (r *keyedRig) has(want string) {
	r.t.Helper()
	synctest.Wait()
	var got []string
	for _, s := range r.Keys() {
		got = append(got, s.Key+":"+string(s.State))
	}
	equal(r.t, "the keys", strings.Join(got, " "), want)
}

func (r *keyedRig) retired(key string, reason messages.Reason) *messages.Retired {
	r.t.Helper()
	e := next(r.t, r.events, func(e *messages.Retired) bool {
		return e.Key == key && (e.Reason != messages.Unused || reason == e.Reason)
	})
	equal(r.t, "why "+key+" was retired", e.Reason, reason)
	return e
}

func TestEachKeyHasItsOwnSessionFromFirstUse(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := keyed(t, chaos.Script{Era: era}, supervisor.Options{}, supervisor.Policy{})
		pass(time.Minute)
		r.has("")
		equal(t, "the state after discovery", r.Status().State, messages.Idle)
		if _, found := r.sup.Catalog().Find("mcp__chaos__act"); !found {
			t.Fatal("the discovered tools are not in the catalog")
		}
		r.serves("ann", "a")
		r.serves("bob", "b")
		r.has("ann:ready bob:ready")
		equal(t, "starts for discovery", r.starts(""), 1)

		r.call(r.as("ann"), chaos.Act, "add", "add-tool secret").is(t, "done add")
		pass(time.Second)
		for key, want := range map[string]bool{"ann": true, "bob": false, "": false} {
			tools, err := r.sup.Discover(r.as(key))
			must(t, err)
			_, found := tools.Find("mcp__chaos__secret")
			equal(t, key+" sees ann's tool", found, want)
			_, err = r.sup.CallTool(r.as(key), &mcp.CallToolParams{Name: "mcp__chaos__secret"})
			equal(t, key+" can call it", err == nil, want)
		}
	})
}

func TestCallWithoutAGoodKeyIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{}, supervisor.Options{}, supervisor.Policy{})
		for _, key := range []string{"", "a\nb", strings.Repeat("k", 257)} {
			r.call(r.as(key), chaos.Act, "a").failed(t, messages.NotSent, messages.ErrInvalid)
		}
		r.call(r.as("stranger"), chaos.Act, "a").failed(t, messages.NotSent, errStranger)
		r.has("")

		shared := addInMemory(t, r.sup, supervisor.Server{Name: "shared"}, chaos.Script{})
		shared.call(r.as("ann"), chaos.Act, "a").is(t, "done a")
	})
}

func TestOneKeysCrashLoopTouchesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{}, supervisor.Options{KeyLimits: supervisor.KeyLimits{StartsPerSecond: 2}}, supervisor.Policy{})
		r.serves("ann", "a")
		must(t, r.of("bob").Set(chaos.Script{FailStarts: chaos.UntilHealed}))
		r.call(r.as("bob"), chaos.Act, "b").failed(t, messages.NotSent, messages.ErrBreakerOpen)
		got := r.call(r.as("cy"), chaos.Act, "c")
		got.is(t, "done c")
		equal(t, "a newcomer's wait", got.took, 0)
		r.serves("ann", "a2")
		equal(t, "ann's starts", r.starts("ann"), 1)

		pass(2 * time.Minute)
		if r.retired("bob", messages.Dead).Err == nil {
			t.Fatal("the event does not say what killed it")
		}
		r.has("ann:ready cy:ready")
	})
}

func TestIdleKeyStopsComesBackAndIsAtLastRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{Resources: true, Subscriptions: true}, supervisor.Options{}, supervisor.Policy{CallTimeout: time.Hour})
		must(t, r.Subscribe(r.as("watcher"), &mcp.SubscribeParams{URI: "chaos://a"}))
		r.call(r.as("ann"), chaos.Act, "long", "sleep 25m").is(t, "done long")
		first := r.Keys()[0].Generation
		pass(10*time.Minute - time.Second)
		r.has("ann:ready watcher:ready")
		pass(2 * time.Second)
		r.has("ann:idle watcher:ready")
		r.retired("ann", messages.Unused)
		_, err := r.ListTools(r.as("ann"), nil)
		must(t, err)
		equal(t, "starts after reading the tools", r.starts("ann"), 1)

		r.serves("ann", "a")
		pass(time.Hour + time.Second)
		r.retired("ann", messages.Abandoned)
		r.has("watcher:ready")
		r.serves("ann", "b")
		if last := r.Keys()[0].Generation; last < first+2 {
			t.Fatalf("two sessions after generation %d came %d", first, last)
		}
	})
}

func TestCapEvictsTheLongestIdleAndNeverABusyKey(t *testing.T) {
	for name, limits := range map[string]supervisor.KeyLimits{"MaxSessions": {MaxSessions: 3}, "MaxProcesses": {MaxProcesses: 3}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := keyed(t, chaos.Script{}, supervisor.Options{KeyLimits: limits}, supervisor.Policy{})
				calls := []<-chan reply{r.queue(r.as("ann"), chaos.Act, "a", "sleep 1m")}
				for i, key := range []string{"bob", "cy", "bob", "di"} {
					pass(time.Second)
					r.serves(key, fmt.Sprint(i))
				}
				r.retired("cy", messages.Evicted)
				r.has("ann:ready bob:ready di:ready")

				calls = append(calls, r.queue(r.as("bob"), chaos.Act, "a", "sleep 1m"), r.queue(r.as("di"), chaos.Act, "a", "sleep 1m"))
				got := r.call(r.as("cy"), chaos.Act, "late")
				got.failed(t, messages.NotSent, messages.ErrOverloaded)
				mentions(t, got.err, "busy", name)
				for _, call := range calls {
					(<-call).is(t, "done a")
				}
				r.serves("cy", "late")
			})
		})
	}
}

func TestKeyIsNotBusyOnceItsCallHasReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{}, supervisor.Options{KeyLimits: supervisor.KeyLimits{MaxProcesses: 1}}, supervisor.Policy{})
		for i := range 100 {
			r.serves(fmt.Sprint("user", i%2), fmt.Sprint(i))
		}
	})
}

func TestStartsOfKeysArePacedWithinTheirCallsDeadlines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{}, supervisor.Options{KeyLimits: supervisor.KeyLimits{StartsPerSecond: 2}}, supervisor.Policy{})
		var calls []<-chan reply
		for i := range 6 {
			calls = append(calls, r.queue(r.as(fmt.Sprint("user", i)), chaos.Act, "a"))
		}
		hasty := r.call(supervisor.WithKey(within(t, time.Second), "hasty"), chaos.Act, "a")
		hasty.failed(t, messages.NotSent, context.DeadlineExceeded)
		equal(t, "the hasty call's time", hasty.took, time.Second)
		for i, call := range calls {
			got := <-call
			got.is(t, "done a")
			equal(t, "the wait", got.took.Round(time.Millisecond), time.Duration(max(i-1, 0))*time.Second/2)
		}
		pass(time.Minute)
		equal(t, "starts that nobody waited for", r.starts("hasty"), 0)
	})
}

func TestKeyedCallEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{}, supervisor.Options{}, supervisor.Policy{})
		got := r.call(supervisor.WithKey(within(t, time.Second), "ann"), chaos.Act, "a", "hang")
		got.failed(t, messages.Unknown, context.DeadlineExceeded)
		equal(t, "its time", got.took, time.Second)
	})
}

func TestReloadLosesNoCallOfAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{}, supervisor.Options{}, supervisor.Policy{})
		calls := []<-chan reply{r.queue(r.as("ann"), chaos.Act, "a", "sleep 5s"), r.queue(r.as("ann"), chaos.Act, "a", "sleep 5s")}
		r.described.Tools.Deny = []string{chaos.Put}
		applied := make(chan error)
		go func() { applied <- r.sup.Apply(t.Context(), []supervisor.Server{r.described}) }()
		pass(time.Second)
		calls = append(calls, r.queue(r.as("ann"), chaos.Act, "a"))
		equal(t, "sessions of one key at once", r.starts("ann"), 1)
		must(t, <-applied)
		r.retired("ann", messages.Reconfigured)
		for _, call := range calls {
			(<-call).is(t, "done a")
		}
		equal(t, "starts", r.starts("ann"), 2)
		r.call(r.as("ann"), chaos.Put, "p").failed(t, messages.NotSent, messages.ErrWithheld)
	})
}

func TestReleaseAndRemoveEndKeyedSessions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := keyed(t, chaos.Script{}, supervisor.Options{KeyLimits: supervisor.KeyLimits{StartsPerSecond: 2}}, supervisor.Policy{})
		r.serves("ann", "a")
		flying := r.queue(r.as("bob"), chaos.Act, "b", "sleep 5s")
		held := r.queue(r.as("cy"), chaos.Act, "c")
		must(t, r.Release(t.Context(), "ann"))
		must(t, r.Release(t.Context(), "nobody"))
		r.retired("ann", messages.Released)
		r.has("bob:ready")

		must(t, r.sup.Remove(t.Context(), "chaos"))
		(<-held).failed(t, messages.NotSent, messages.ErrClosed)
		(<-flying).is(t, "done b")
		r.retired("bob", messages.Released)
		r.call(r.as("bob"), chaos.Act, "late").failed(t, messages.NotSent, messages.ErrClosed)
	})
}

func TestActorReachesItsKeyThroughTheServersPID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		system := actor.NewActorSystem()
		r := keyed(t, chaos.Script{}, supervisor.Options{ActorSystem: system}, supervisor.Policy{})
		results := make(chan *messages.Result)
		pid := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
			switch m := ctx.Message().(type) {
			case string:
				ctx.Request(r.PID(), &messages.Call{Context: r.as(m), Params: &mcp.CallToolParams{Name: chaos.Act, Arguments: chaos.Args("a", "ask")}})
			case *messages.Elicit:
				m.Reply(&mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": "blue"}}, nil)
			case *messages.Result:
				results <- m
			}
		}))
		system.Root.Send(pid, "ann")
		result := <-results
		must(t, result.Err)
		equal(t, "the result", textOf(result.Value.(*mcp.CallToolResult)), "done a\naccept blue")
		equal(t, "runs on ann's server", r.of("ann").Ledger().Runs("a"), 1)
		system.Root.Send(pid, "stranger")
		failedWith(t, (<-results).Err, messages.NotSent, errStranger)
	})
}

func TestOldOrIdleSharedSessionIsDrainedAndReplaced(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era}, supervisor.Policy{MaxAge: time.Minute, IdleTimeout: 55 * time.Second}).ready()
		events := r.sup.Events(t.Context())
		pass(50 * time.Second)
		flying, queued := r.queue(t.Context(), chaos.Act, "a", "sleep 20s"), r.queue(t.Context(), chaos.Act, "b")
		(<-flying).is(t, "done a")
		(<-queued).is(t, "done b")
		equal(t, "the reason", next[*messages.Retired](t, events, nil).Reason, messages.TooOld)
		equal(t, "the generation", r.Status().Generation, 2)
		pass(time.Hour)
		equal(t, "the state", r.Status().State, messages.Idle)
		r.works("c")
		equal(t, "the generation", r.Status().Generation, 3)
	})
}

func TestLogReachesTheRequesterWhoseCallItIs(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era, Logging: chaos.WithLogging}, supervisor.Policy{MaxInFlight: 2})
		must(t, r.SetLoggingLevel(t.Context(), &mcp.SetLoggingLevelParams{Level: "info"}))
		var heard []string
		ctx := supervisor.WithRequester(t.Context(), supervisor.Requester{Log: func(_ context.Context, p *mcp.LoggingMessageParams) {
			heard = append(heard, fmt.Sprintf("%s %s", p.Level, p.Data))
		}})
		r.call(ctx, chaos.Act, "a", "log error mine").is(t, "done a")
		mine := r.queue(ctx, chaos.Act, "b", "sleep 2s")
		r.call(t.Context(), chaos.Act, "c", "log error theirs").is(t, "done c")
		(<-mine).is(t, "done b")
		equal(t, "what was heard", strings.Join(heard, ", "), `error "mine"`)
	})
}
