//go:build unix

package tests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// Nothing left behind, and all else that needs a real process.

func alive(pid int) bool {
	if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err == nil {
		return !strings.Contains(string(stat), ") Z ")
	}
	return runtime.GOOS != "linux" && syscall.Kill(pid, 0) == nil
}

// living returns the processes in a ledger that still run.
func living(ledger *chaos.Ledger) (pids []int) {
	for _, entry := range append(ledger.Find(chaos.Entry{Kind: chaos.Start}), ledger.Find(chaos.Entry{Kind: chaos.Child})...) {
		if pid := cmp.Or(entry.ChildPID, entry.PID); alive(pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// freeze stops a child process, and waits until all its threads have stopped.
func freeze(t *testing.T, pid int) {
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	_, err := syscall.Wait4(pid, nil, syscall.WUNTRACED, nil)
	must(t, err)
}

func descriptors(t *testing.T) int {
	open, err := os.ReadDir("/dev/fd")
	must(t, err)
	return len(open)
}

func TestKilledServerIsReplacedAndSaysSo(t *testing.T) {
	r := asProcess(t, chaos.Script{Banner: "starting up"}, supervisor.Policy{}).ready()
	events := r.sup.Events(t.Context())
	pid := r.Status().PID
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	exit, _ := errors.AsType[*messages.ExitError](next(t, events, to(messages.Down)).Err)
	equal(t, "the exit", exit.Status, "signal: killed")
	equal(t, "the next generation", next(t, events, to(messages.Ready)).Generation, 2)
	r.works("a")
	equal(t, "the pid is new", r.Status().PID != pid, true)
	equal(t, "the banner", r.Status().LastSkipped, "starting up")
}

func TestCallThatDiedUnreadInThePipeIsSentAgain(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells how much of a pipe is unread")
	}
	r := asProcess(t, chaos.Script{}, supervisor.Policy{MaxInFlight: 2})
	read := r.start(t.Context(), chaos.Act, "read", "run", "hang")
	pid := r.await(chaos.Entry{Kind: chaos.Fault, Detail: "hang"}).PID
	freeze(t, pid)
	unread := r.start(t.Context(), chaos.Act, "unread")
	eventually(t, "both calls are in flight", func() bool { return r.Status().InFlight == 2 })
	_ = r.Ping(within(t, 50*time.Millisecond), nil) // which the write has long preceded
	must(t, syscall.Kill(pid, syscall.SIGKILL))

	(<-read).failed(t, messages.Unknown, messages.ErrConnectionLost)
	(<-unread).is(t, "done unread")
	equal(t, "runs", [2]int{r.ledger.Runs("read"), r.ledger.Runs("unread")}, [2]int{1, 1})
}

func TestReplyWrittenJustBeforeDeathArrives(t *testing.T) {
	r := asProcess(t, chaos.Script{}, supervisor.Policy{BackoffMax: time.Millisecond})
	events := r.sup.Events(t.Context())
	for i := range 10 {
		r.call(t.Context(), chaos.Act, fmt.Sprint(i), "reply", "crash").is(t, fmt.Sprint("done ", i))
		next(t, events, to(messages.Down))
	}
}

func TestDeathIsSeenThoughAChildHoldsThePipes(t *testing.T) {
	r := asProcess(t, chaos.Script{}, supervisor.Policy{TermWait: 50 * time.Millisecond})
	got := r.call(within(t, time.Minute), chaos.Act, "a", "orphan")
	got.failed(t, messages.Unknown, messages.ErrConnectionLost)
	mentions(t, got.err, "exit status 3")
	r.works("b")
	equal(t, "the orphan lives", alive(r.await(chaos.Entry{Kind: chaos.Child}).ChildPID), false)
}

func TestServerThatClosesItsStdoutIsReplaced(t *testing.T) {
	r := asProcess(t, chaos.Script{}, supervisor.Policy{})
	mentions(t, r.call(within(t, time.Minute), chaos.Act, "a", "close-stdout").err, "closed its stdout")
	r.works("b")
	equal(t, "living processes", len(living(r.ledger)), 1)
}

func TestStoppedProcessIsReplaced(t *testing.T) {
	r := asProcess(t, chaos.Script{}, supervisor.Policy{ProbeTimeout: 200 * time.Millisecond, ExitWait: 10 * time.Millisecond}).ready()
	events := r.sup.Events(t.Context())
	freeze(t, r.Status().PID)
	r.call(within(t, 50*time.Millisecond), chaos.Act, "b").failed(t, messages.Unknown, context.DeadlineExceeded)
	mentions(t, next(t, events, to(messages.Down)).Err, "unresponsive")
	r.works("c")
	equal(t, "living processes", len(living(r.ledger)), 1)
}

func TestCloseLeavesNoProcessOrDescriptor(t *testing.T) {
	asProcess(t, chaos.Script{}, supervisor.Policy{}).ready().sup.Close(t.Context()) // the runtime opens its poller once
	before := descriptors(t)
	r := asProcess(t, chaos.Script{IgnoreEOF: true, IgnoreSIGTERM: true}, supervisor.Policy{ExitWait: time.Hour, TermWait: time.Hour})
	r.call(t.Context(), chaos.Read, "a", "spawn", "once crash").is(t, "done a")
	equal(t, "living processes", len(living(r.ledger)), 2)

	must(t, r.sup.Close(within(t, time.Second)))
	r.fired("ignore-sigterm")
	equal(t, "living processes", len(living(r.ledger)), 0)
	equal(t, "descriptors", descriptors(t), before)
}

func TestCloseLetsAServerExitByItself(t *testing.T) {
	r := asProcess(t, chaos.Script{}, supervisor.Policy{}).ready()
	must(t, r.sup.Close(t.Context()))
	equal(t, "how it ended", r.await(chaos.Entry{Kind: chaos.Exit}).Detail, "eof")
}

func TestServerThatWillNotStopIsGivenBothWaitsAndThenKilled(t *testing.T) {
	r := asProcess(t, chaos.Script{IgnoreEOF: true, IgnoreSIGTERM: true}, supervisor.Policy{}).ready()
	began := time.Now()
	must(t, r.sup.Close(t.Context()))
	killed := time.Since(began)
	// A busy machine can only lengthen these. Close would wait 30 s in all.
	if term := r.await(chaos.Entry{Kind: chaos.Fault, Detail: "ignore-sigterm"}).Time.Sub(began); term < 2*time.Second || killed < 5*time.Second || killed > 20*time.Second {
		t.Errorf("SIGTERM came after %v and the end after %v, want 2s and 5s", term, killed)
	}
	equal(t, "living processes", len(living(r.ledger)), 0)
}

func TestNoServerOutlivesAKilledHost(t *testing.T) {
	p, stdio := newProcess(t, chaos.Script{IgnoreEOF: true, IgnoreSIGTERM: true})
	host := exec.Command(stdio.Command, append([]string{asHost}, stdio.Args...)...)
	must(t, host.Start())
	_, err := p.Ledger().Wait(within(t, time.Minute), chaos.Entry{Kind: chaos.Child})
	equal(t, "living processes", len(living(p.Ledger())), 2)
	must(t, errors.Join(err, host.Process.Kill()))
	_ = host.Wait()
	eventually(t, "all processes have gone", func() bool { return len(living(p.Ledger())) == 0 })
}

func TestFailedStartSaysWhy(t *testing.T) {
	_, crashing := newProcess(t, chaos.Script{FailStarts: chaos.UntilHealed})
	for want, stdio := range map[string]transport.Stdio{
		"not found":                        {Command: "no-such-mcp-server"},
		"no-such-directory":                {Command: "sh", Dir: "/no-such-directory"},
		`"NO_SUCH_VARIABLE" is not set`:    {Command: "sh", EnvFrom: map[string]string{"KEY": "NO_SUCH_VARIABLE"}},
		`status 3); its stderr ends with `: crashing,
		`"\x1b[31mno module"`:              {Command: "sh", Args: []string{"-c", `printf '\033[31mno module' >&2; exit 1`}},
	} {
		r := add(t, newSupervisor(t, supervisor.Options{}), supervisor.Server{
			Name: "broken", Transport: stdio, Policy: supervisor.Policy{BreakerThreshold: 2},
		}, chaos.NewMemory(chaos.Script{}).Server)
		got := r.call(t.Context(), chaos.Act, "a")
		got.failed(t, messages.NotSent, messages.ErrBreakerOpen)
		mentions(t, got.err, `"broken"`, want)
	}
}

func TestOldAndSlowProcessesAreToldApart(t *testing.T) {
	t.Parallel()
	exits := asProcess(t, chaos.Script{Era: chaos.Legacy, ExitOnDiscover: true}, supervisor.Policy{})
	ignores := asProcess(t, chaos.Script{Era: chaos.Legacy, IgnoreDiscover: true}, supervisor.Policy{})
	slow := asProcess(t, chaos.Script{SlowStart: 3500 * time.Millisecond}, supervisor.Policy{})
	for r, protocol := range map[*rig]string{exits: "2025-11-25", ignores: "2025-11-25", slow: "2026-07-28"} {
		status := r.ready().Status()
		equal(t, "protocol", status.Protocol, protocol)
		equal(t, "failures", status.Failures, 0)
	}
	if runtime.GOOS == "linux" {
		equal(t, "starts of the slow server", slow.ledger.Starts(), 1)
	}
}

func TestFloodOnStderrIsDrainedAndItsTailKept(t *testing.T) {
	r := asProcess(t, chaos.Script{}, supervisor.Policy{})
	r.call(t.Context(), chaos.Act, "a", "stderr-flood 32MiB", "stderr the end").is(t, "done a")
	eventually(t, "the tail has the last line", func() bool { return strings.HasSuffix(r.Status().Stderr, "the end\n") })
	equal(t, "bytes kept", len(r.Status().Stderr), 16<<10)
}

func TestServerGetsOnlyTheEnvironmentItIsGiven(t *testing.T) {
	t.Setenv("HOST_ONLY", "host")
	t.Setenv("AWS_KEY", "aws")
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	for want, configure := range map[string]func(*transport.Stdio){
		"HOST_ONLY is unset\nAWS_KEY is unset\nOWN=literal": func(s *transport.Stdio) { s.Env["OWN"] = "literal" },
		"HOST_ONLY is unset\nAWS_KEY is unset\nOWN=aws": func(s *transport.Stdio) {
			s.Env["OWN"], s.EnvFrom = "literal", map[string]string{"OWN": "AWS_KEY"}
		},
		"HOST_ONLY=host\nAWS_KEY is unset\nOWN is unset": func(s *transport.Stdio) { s.InheritEnv, s.DenyEnv = true, []string{"aws_*"} },
	} {
		p, stdio := newProcess(t, chaos.Script{})
		stdio.Dir = dir
		configure(&stdio)
		r := add(t, newSupervisor(t, supervisor.Options{}), supervisor.Server{Name: "chaos", Transport: stdio}, p.Server)
		r.call(t.Context(), chaos.Act, "a", "env HOST_ONLY", "env AWS_KEY", "env OWN", "cwd").is(t, "done a\n"+want+"\n"+dir)
	}
}

func TestCancellationReachesTheServerBeforeWhatFollows(t *testing.T) {
	for era, step := range map[chaos.Era]string{chaos.Legacy: "ask", chaos.Modern: "hang"} {
		for range 10 {
			r := asProcess(t, chaos.Script{Era: era}, supervisor.Policy{})
			ctx, cancel := context.WithCancel(t.Context())
			call := r.start(asking(ctx, thinking(time.Hour, "")), chaos.Act, "a", step)
			r.await(chaos.Entry{Kind: map[string]chaos.Kind{"ask": chaos.Question, "hang": chaos.Fault}[step], ID: "a"})
			cancel()
			(<-call).failed(t, messages.Unknown, context.Canceled)
			must(t, r.sup.Close(t.Context()))
			equal(t, "cancellations", r.ledger.Count(chaos.Entry{Kind: chaos.Cancel, ID: "a"}), 1)
			equal(t, "runs", r.ledger.Runs("a"), 0)
		}
	}
}
