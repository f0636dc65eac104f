package tests

import (
	"context"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

func TestKeysHaveTheirOwnProcessEnvAndDataAndLeaveTheirLastWords(t *testing.T) {
	p, stdio := newProcess(t, chaos.Script{})
	stdio.Confine.DataDir = t.TempDir() + "/data"
	sup := newSupervisor(t, supervisor.Options{})
	events := sup.Events(t.Context())
	r := add(t, sup, supervisor.Server{Name: "chaos", KeyedBy: "user", Transport: transport.Keyed(func(_ context.Context, key string) (transport.Transport, error) {
		own := stdio
		own.Env = map[string]string{"GORACE": stdio.Env["GORACE"], "TOKEN": "secret-of-" + key}
		return own, nil
	})}, p.Server)

	dirs := map[string]bool{}
	for _, key := range []string{"ann", "../bob"} {
		got := r.call(supervisor.WithKey(t.Context(), key), chaos.Act, "a", "env TOKEN", "cwd", "stderr I have secret-of-"+key)
		must(t, got.err)
		lines := strings.Split(got.text, "\n")
		equal(t, "the token", lines[1], "TOKEN=secret-of-"+key)
		equal(t, "its directory is inside DataDir", strings.Contains(lines[2], stdio.Confine.DataDir+"/key-"), true)
		dirs[lines[2]] = true
	}
	equal(t, "directories", len(dirs), 2)

	bob := r.Keys()[0]
	must(t, r.Release(t.Context(), bob.Key))
	last := next(t, events, func(e *messages.Retired) bool { return e.Key == bob.Key }).Stderr
	if !strings.Contains(last, "I have") || strings.Contains(last, "secret-of") {
		t.Fatalf("the last output is %q", last)
	}
	if _, err := os.Stat("/proc/" + strconv.Itoa(bob.PID)); bob.PID == 0 || err == nil {
		t.Fatalf("process %d outlived its key", bob.PID)
	}
}

func TestProcessTreePastItsMemoryLimitIsReplaced(t *testing.T) {
	// The shell is far below the limit: it is its child that is past it.
	p, stdio := newProcess(t, chaos.Script{})
	stdio.Command, stdio.Args = "sh", append([]string{"-c", `"$0" "$@"; exit`, stdio.Command}, stdio.Args...)
	sup := newSupervisor(t, supervisor.Options{})
	events := sup.Events(t.Context())
	roomy := add(t, sup, supervisor.Server{Name: "roomy", Transport: stdio, Policy: supervisor.Policy{MaxMemoryBytes: 1 << 30}}, p.Server)
	tight := add(t, sup, supervisor.Server{Name: "tight", Transport: stdio, Policy: supervisor.Policy{MaxMemoryBytes: 5 << 20}}, p.Server)

	e := next[*messages.Retired](t, events, nil)
	equal(t, "what was retired", e.Server+" "+string(e.Reason), "tight too-large")
	tight.call(within(t, time.Minute), chaos.Act, "a").is(t, "done a")
	equal(t, "it was replaced", tight.Status().Generation > e.Generation, true)
	equal(t, "the other's generation", roomy.ready().Status().Generation, 1)
}

func TestKeysShareAManagedProcessAndNothingElse(t *testing.T) {
	p, managed := newManaged(t, legacyHTTP)
	sup := newSupervisor(t, supervisor.Options{KeyLimits: supervisor.KeyLimits{MaxProcesses: 1}})
	r := add(t, sup, supervisor.Server{Name: "chaos", KeyedBy: "user", Transport: managed}, p.Server)
	ann, bob := supervisor.WithKey(t.Context(), "ann"), supervisor.WithKey(t.Context(), "bob")
	r.call(ann, chaos.Act, "a", "stderr about ann").is(t, "done a")
	r.call(bob, chaos.Act, "b").is(t, "done b")
	before := r.Keys()
	must(t, r.Restart(ann))
	r.call(bob, chaos.Act, "c").is(t, "done c")

	after := r.Keys()
	equal(t, "processes", r.ledger.Starts(), 1)
	equal(t, "ann has a new session", after[0].Generation > before[0].Generation, true)
	equal(t, "bob's session", after[1].Generation, before[1].Generation)
	equal(t, "the output in bob's status", after[1].Stderr, "")
}

func TestManagedProcessesLastWordsReachNoKey(t *testing.T) {
	p, managed := newManaged(t, legacyHTTP)
	sup := newSupervisor(t, supervisor.Options{})
	r := add(t, sup, supervisor.Server{Name: "chaos", KeyedBy: "user", Transport: managed}, p.Server).ready()
	r.call(supervisor.WithKey(t.Context(), "bob"), chaos.Act, "b").is(t, "done b")
	events := sup.Events(t.Context())
	_ = r.call(supervisor.WithKey(t.Context(), "ann"), chaos.Act, "a", "stderr about ann", "crash")
	for range 3 {
		e := next(t, events, func(e *messages.StateChanged) bool { return e.State == messages.Down && e.Generation <= 3 })
		mentions(t, e.Err, "exit status 3")
		equal(t, "the output is in the error of key "+strconv.Quote(e.Key), strings.Contains(e.Err.Error(), "about ann"), e.Key == "")
	}
}

func TestOneKeysSilenceRestartsAManagedProcessOnlyIfItIsFrozen(t *testing.T) {
	p, managed := newManaged(t, legacyHTTP)
	var stuck atomic.Bool
	sup := newSupervisor(t, supervisor.Options{SendingMiddleware: []mcp.Middleware{func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			if method == "initialize" && stuck.Swap(false) {
				<-ctx.Done()
			}
			return next(ctx, method, request)
		}
	}}})
	policy := supervisor.Policy{StartTimeout: 3 * time.Second, ProbeTimeout: time.Second, KeepAlive: -1}
	r := add(t, sup, supervisor.Server{Name: "chaos", KeyedBy: "user", Transport: managed, Policy: policy}, p.Server).ready()
	stuck.Store(true)
	ann := supervisor.WithKey(t.Context(), "ann")
	r.call(ann, chaos.Act, "a").is(t, "done a")
	equal(t, "ann's start timed out", stuck.Load(), false)
	equal(t, "starts", r.ledger.Starts(), 1)

	events := sup.Events(t.Context())
	freeze(t, r.Status().PID)
	r.call(supervisor.WithKey(within(t, 300*time.Millisecond), "ann"), chaos.Act, "b").failed(t, messages.Unknown)
	next(t, events, func(e *messages.StateChanged) bool { return e.Key == "ann" && e.State == messages.Ready })
	r.call(ann, chaos.Act, "c").is(t, "done c")
	equal(t, "starts", r.ledger.Starts(), 2)
}

func TestKeyCannotHaveAManagedProcessOfItsOwn(t *testing.T) {
	p, managed := newManaged(t, legacyHTTP)
	r := add(t, newSupervisor(t, supervisor.Options{}), supervisor.Server{Name: "chaos", KeyedBy: "user", Lazy: true,
		Transport: transport.Keyed(func(_ context.Context, key string) (transport.Transport, error) {
			own := managed
			own.Process.Env = map[string]string{"TOKEN": key}
			return own, nil
		})}, p.Server)
	mentions(t, r.call(supervisor.WithKey(t.Context(), "ann"), chaos.Act, "a").err, "use Stdio")
}

func TestKeysSecretIsMaskedInWhatAManagedProcessWrites(t *testing.T) {
	p, managed := newManaged(t, legacyHTTP)
	r := add(t, newSupervisor(t, supervisor.Options{}), supervisor.Server{Name: "chaos", KeyedBy: "user", Transport: transport.Keyed(
		func(_ context.Context, key string) (transport.Transport, error) {
			own := managed
			own.HTTP.Headers = map[string]string{"X-Token": "hush-" + key + "-1234"}
			return own, nil
		})}, p.Server).ready()
	events := r.sup.Events(t.Context())
	_ = r.call(supervisor.WithKey(t.Context(), "ann"), chaos.Act, "a", "stderr got hush-ann-1234", "crash")
	mentions(t, next(t, events, func(e *messages.StateChanged) bool { return e.Key == "" && e.Err != nil }).Err, "got ***")
}
