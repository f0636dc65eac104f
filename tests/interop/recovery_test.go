//go:build interop && unix

package interop

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// eachKill runs test with a function that kills the current server and, where
// there is a launcher, again with one that kills only the launcher. That leaves
// the server alive, holding the pipes.
func eachKill(t *testing.T, servers []server, test func(t *testing.T, r *rig, kill func())) {
	for _, s := range servers {
		t.Run(s.name, func(t *testing.T) {
			r := start(t, s, supervisor.Policy{})
			test(t, r, func() { r.signal(r.serving, syscall.SIGKILL) })
		})
		if s.launched {
			t.Run(s.name+" launcher", func(t *testing.T) {
				r := start(t, s, supervisor.Policy{})
				test(t, r, func() { r.signal(r.ready.PID, syscall.SIGKILL) })
			})
		}
	}
}

func TestIdleServerComesBackFromAKill(t *testing.T) {
	eachKill(t, bothEras, func(t *testing.T, r *rig, kill func()) {
		tools := r.toolNames()
		for range 2 {
			kill()
			r.recovers()
			if _, ok := errors.AsType[*messages.ExitError](r.ready.LastError); !ok {
				t.Errorf("the last error is %v, want an exit status", r.ready.LastError)
			}
			if got := r.toolNames(); !slices.Equal(got, tools) {
				t.Errorf("got tools %q after the restart, want %q", got, tools)
			}
		}
	})
}

func TestReadOnlyCallIsReplayedAfterAKill(t *testing.T) {
	eachKill(t, everything, func(t *testing.T, r *rig, kill func()) {
		operation, runs := longOperation(2, 20), 0
		r.expect(r.onProgress(func(step float64) {
			if step == 1 {
				if runs++; runs == 1 {
					kill()
				}
			}
		}), operation)
		if runs != 2 {
			t.Fatalf("the operation began %d times, want 2", runs)
		}
		r.recovers()
		await(r, func(e *messages.CallReplayed) bool { return e.Name == operation.tool })
	})
}

func TestReadOnlyCallIsUnknownIfReplayIsOff(t *testing.T) {
	eachKill(t, everything, func(t *testing.T, r *rig, kill func()) {
		once := sync.OnceFunc(kill)
		ctx := supervisor.WithReplay(r.onProgress(func(float64) { once() }), supervisor.ReplayUnsent)
		_, err := r.call(ctx, longOperation(30, 300))
		wantFailure(t, err, messages.Unknown, messages.ErrConnectionLost)
		r.recovers()
	})
}

func TestLegacyCallKilledAtItsQuestionIsUnknown(t *testing.T) {
	eachKill(t, everything, func(t *testing.T, r *rig, kill func()) {
		withdrawn := make(chan struct{})
		_, err := r.call(r.askedOf(&person{answers: []object{{"name": "Ada"}}, think: func(ctx context.Context) {
			kill()
			<-ctx.Done()
			close(withdrawn)
		}}), legacyForm)
		wantFailure(t, err, messages.Unknown, messages.ErrConnectionLost)
		// A question that lasts until the test's deadline leaves no time to recover.
		<-withdrawn
		r.recovers()
	})
}

func TestModernCallKilledMidwayIsUnknown(t *testing.T) {
	eachKill(t, []server{conformance}, func(t *testing.T, r *rig, kill func()) {
		// The tool runs for only 150 ms, so on a busy machine its reply can beat the kill.
		for range 4 {
			once, runs := sync.OnceFunc(kill), 0
			_, err := r.call(r.onProgress(func(percent float64) {
				if percent == 0 {
					runs++
				}
				once()
			}), exchange{tool: "test_tool_with_progress"})
			r.recovers()
			if runs != 1 {
				t.Fatalf("a tool with no annotations began %d times", runs)
			}
			if err != nil {
				wantFailure(t, err, messages.Unknown, messages.ErrConnectionLost)
				return
			}
		}
		t.Fatal("no kill interrupted the call")
	})
}

func TestModernQuestionSurvivesAKill(t *testing.T) {
	eachKill(t, []server{conformance}, func(t *testing.T, r *rig, kill func()) {
		thinking, answer, ended := make(chan struct{}, 2), make(chan struct{}, 2), make(chan error, 1)
		p := &person{answers: []object{{"name": "Ada"}, {"color": "green"}}, think: func(ctx context.Context) {
			thinking <- struct{}{}
			select {
			case <-answer:
			case <-ctx.Done():
			}
		}}
		var got string
		go func() {
			result, err := r.call(r.askedOf(p), modernForm)
			if err == nil {
				got = text(result)
			}
			ended <- err
		}()
		for range p.answers {
			select {
			case <-thinking:
			case err := <-ended:
				t.Fatalf("the call ended before its question, with error %v", err)
			}
			kill()
			r.recovers()
			answer <- struct{}{}
		}
		must(t, <-ended)
		if want := "Multi-round complete: " + modernForm.want; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

// A stopped process heeds neither its stdin nor SIGTERM, so both waits run out.
var impatient = supervisor.Policy{ProbeTimeout: time.Second, ExitWait: 200 * time.Millisecond, TermWait: 200 * time.Millisecond}

func TestFrozenServerIsReplaced(t *testing.T) {
	for _, s := range bothEras {
		t.Run(s.name, func(t *testing.T) {
			r := start(t, s, impatient)
			r.signal(r.serving, syscall.SIGSTOP)
			_, err := r.call(supervisor.WithCallTimeout(r.ctx, 200*time.Millisecond), s.plain)
			wantFailure(t, err, messages.Unknown, messages.ErrTimeout)
			r.recovers()
			if !errors.Is(r.ready.LastError, messages.ErrUnresponsive) {
				t.Errorf("the last error is %v, want %v", r.ready.LastError, messages.ErrUnresponsive)
			}
		})
	}
}

// Every rig checks that Close leaves no process. These two make that hard.
func TestCloseEndsAServerThatWillNotExit(t *testing.T) {
	for _, s := range everything {
		t.Run(s.name+" frozen", func(t *testing.T) {
			r := start(t, s, impatient)
			r.signal(r.serving, syscall.SIGSTOP)
		})
		t.Run(s.name+" with a timer that outlives its stdin", func(t *testing.T) {
			r := start(t, s, impatient)
			r.expect(r.ctx, exchange{tool: "toggle-simulated-logging", want: "Started"})
		})
	}
}
