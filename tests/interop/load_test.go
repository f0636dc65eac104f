//go:build interop && unix

package interop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// callers is how many goroutines make each kind of call.
const callers = 4

// A job is a call that takes a while and reports progress.
type job struct {
	exchange
	// first is its first report.
	first float64
	// replay stands in for an annotation, on a server that has no such tool with the right one.
	replay supervisor.Replay
	// ledger is a file to which the server adds a line for each run, if it keeps one.
	ledger string
}

// A jobs function makes a job that is safe to repeat, or one that is not.
type jobs func(safe bool, ledger string) job

func everythingJobs(safe bool, _ string) job {
	j := job{exchange: longOperation(0.4, 8), first: 1}
	if !safe {
		j.replay = supervisor.ReplayUnsent
	}
	return j
}

func conformanceJobs(safe bool, _ string) job {
	j := job{exchange: exchange{tool: "test_tool_with_progress"}}
	if safe {
		j.replay = supervisor.ReplayAlways
	}
	return j
}

func pythonJobs(safe bool, ledger string) job {
	j := job{exchange: exchange{"count", object{"steps": 8, "seconds": 0.4, "ledger": ledger}, ledger}, first: 1, ledger: ledger}
	if safe {
		j.tool = "count_idempotently"
	}
	return j
}

type kind int

const (
	safeJob kind = iota
	unsafeJob
	aRead
)

// An outcome is how one call ended.
type outcome struct {
	kind kind
	err  error
	// runs is how often the server was seen to begin a job. Without a ledger, a run
	// whose first report died with the server goes unseen.
	runs int
}

func (o outcome) String() string {
	what := [...]string{safeJob: "a safe job", unsafeJob: "an unsafe job", aRead: "a read"}[o.kind]
	return fmt.Sprintf("%s was seen to begin %d times, and ended with error: %v", what, o.runs, o.err)
}

// failed reports whether the call ended with that delivery, for one of the causes.
func (o outcome) failed(delivery messages.Delivery, causes ...error) bool {
	failed, ok := errors.AsType[*messages.CallError](o.err)
	return ok && failed.Delivery == delivery && slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(failed, cause) })
}

// truthful reports whether the call's end agrees with what the server was seen to do.
func (o outcome) truthful() bool {
	switch {
	case o.kind == unsafeJob && o.runs > 1:
		return false
	case o.err == nil:
		return o.kind == aRead || o.runs > 0
	case o.failed(messages.NotSent, messages.ErrBreakerOpen):
		return o.runs == 0
	}
	return o.failed(messages.Unknown, messages.ErrConnectionLost, messages.ErrBreakerOpen)
}

// run makes a job's call, and calls began whenever the server begins it.
func (r *rig) run(j job, began func()) (o outcome) {
	ctx := r.onProgress(func(p float64) {
		if p == j.first {
			o.runs++
			began()
		}
	})
	if j.replay != "" {
		ctx = supervisor.WithReplay(ctx, j.replay)
	}
	result, err := r.call(ctx, j.exchange)
	if o.err = err; err == nil && (result.IsError || !strings.Contains(text(result), j.want)) {
		o.err = fmt.Errorf("%s gave %q (isError %t), want %q", j.tool, text(result), result.IsError, j.want)
	}
	if j.ledger != "" {
		lines, err := os.ReadFile(j.ledger)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			r.t.Error(err)
		}
		o.runs = bytes.Count(lines, []byte("\n"))
	}
	return o
}

// underLoad runs fault while callers keep the server busy with safe jobs, unsafe
// jobs and reads, and returns how every call ended. A caller stops at a failure
// other than a lost connection, or after a call that it began once fault had returned.
func (r *rig) underLoad(fault func()) []outcome {
	resources, err := r.ListResources(r.ctx, nil)
	must(r.t, err)
	read := r.reader(resources.Resources[0].URI)
	dir := r.t.TempDir()

	var busy, done sync.WaitGroup
	var outcomes [3 * callers][]outcome
	over, end := context.WithCancel(r.ctx)
	defer done.Wait()
	defer end()
	for i := range outcomes {
		busy.Add(1)
		done.Go(func() {
			began := sync.OnceFunc(busy.Done)
			for n, last := 0, false; !last; n++ {
				last = over.Err() != nil
				var o outcome
				if kind := kind(i / callers); kind == aRead {
					o = outcome{kind: aRead, err: read()}
				} else {
					o = r.run(r.server.jobs(kind == safeJob, filepath.Join(dir, fmt.Sprintf("%d-%d.txt", i, n))), began)
					o.kind = kind
				}
				began()
				outcomes[i] = append(outcomes[i], o)
				last = last || (o.err != nil && !errors.Is(o.err, messages.ErrConnectionLost))
			}
		})
	}
	busy.Wait()
	fault()
	end()
	done.Wait()
	return slices.Concat(outcomes[:]...)
}

// loaded has fewer slots than there are callers, so that a fault also finds calls in the queue.
var loaded = supervisor.Policy{MaxInFlight: 3*callers - 2}

// Calls that were not sent wait for the next session, so the only failure allowed
// is Unknown, for an unsafe job.
func TestKillUnderLoadReplaysSafeCallsAndNoOthers(t *testing.T) {
	for _, s := range everyTransport {
		t.Run(s.name, func(t *testing.T) {
			policy := loaded
			if s.remote {
				// A remote server can take long enough to return for the default breaker to
				// open, and then nothing is replayed. The next test is about that.
				policy.BreakerThreshold = 1000
			}
			r := start(t, s, policy)
			kill := func() { r.signal(r.serving, syscall.SIGKILL) }
			if s.remote {
				kill = func() { r.remote.kill(); r.remote.start(r.ctx) }
			}
			// On a busy machine, the replies can beat the kill.
			for range 4 {
				var replayed, interrupted bool
				for _, o := range r.underLoad(kill) {
					if !o.truthful() || (o.err != nil && (o.kind != unsafeJob || !o.failed(messages.Unknown, messages.ErrConnectionLost))) {
						t.Fatal(o)
					}
					replayed = replayed || o.runs > 1
					interrupted = interrupted || (o.runs == 1 && o.err != nil)
				}
				if r.recovers(); replayed && interrupted {
					return
				}
			}
			t.Fatal("no kill interrupted both a safe job and an unsafe one")
		})
	}
}

func TestRemoteOutageUnderLoadOpensTheBreakerUntilTheServerReturns(t *testing.T) {
	for _, s := range everyTransport {
		if !s.remote {
			continue
		}
		t.Run(s.name, func(t *testing.T) {
			r := start(t, s, loaded)
			outcomes := r.underLoad(func() {
				r.remote.kill()
				await(r, func(e *messages.BreakerChanged) bool { return e.Breaker == messages.BreakerOpen })
			})
			for _, o := range outcomes {
				if !o.truthful() {
					t.Error(o)
				}
			}
			if !slices.ContainsFunc(outcomes, func(o outcome) bool { return o.failed(messages.NotSent, messages.ErrBreakerOpen) }) {
				t.Error("the breaker refused no call")
			}
			r.remote.start(r.ctx)
			r.recovers()
			await(r, func(e *messages.BreakerChanged) bool { return e.Breaker == messages.BreakerClosed })
		})
	}
}
