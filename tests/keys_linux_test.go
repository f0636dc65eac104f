package tests

import (
	"context"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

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
	sup := newSupervisor(t, supervisor.Options{Keys: supervisor.KeyLimits{MaxProcesses: 1}})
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
