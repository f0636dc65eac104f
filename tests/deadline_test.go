package tests

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// One reply, on time.

func TestCallEndsWithItsContextWhereverItIs(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era, SlowStart: 2 * time.Second}, supervisor.Policy{})
		starting := r.call(within(t, time.Second), chaos.Act, "starting")
		starting.failed(t, messages.NotSent, context.DeadlineExceeded)
		mentions(t, starting.err, "while the server was starting")
		equal(t, "time", starting.took, time.Second)

		r.ready()
		flying := r.queue(within(t, 3*time.Second), chaos.Act, "flying", "sleep 1h")
		queued := r.call(within(t, time.Second), chaos.Act, "queued")
		queued.failed(t, messages.NotSent, context.DeadlineExceeded)
		equal(t, "time", queued.took, time.Second)
		got := <-flying
		got.failed(t, messages.Unknown, context.DeadlineExceeded)
		equal(t, "time", got.took, 3*time.Second)

		r.await(chaos.Entry{Kind: chaos.Cancel, ID: "flying"})
		r.call(within(t, 0), chaos.Act, "expired").failed(t, messages.NotSent, context.DeadlineExceeded)
		r.works("after")
		equal(t, "calls seen", r.ledger.Count(chaos.Entry{Kind: chaos.Request, Method: "tools/call"}), 2)
		equal(t, "failures", r.Status().Failures, 0)
	})
}

func TestTimeoutCountsSilenceFromTheWrite(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era}, supervisor.Policy{})
		chatty := r.queue(t.Context(), chaos.Act, "chatty", "progress 5 100s")
		silent := r.queue(t.Context(), chaos.Act, "silent", "hang")

		(<-chatty).is(t, "done chatty")
		got := <-silent
		got.failed(t, messages.Unknown, messages.ErrTimeout)
		equal(t, "time", got.took, 500*time.Second+2*time.Minute)
		equal(t, "failures", r.Status().Failures, 1)

		got = r.call(supervisor.WithCallTimeout(t.Context(), time.Second), chaos.Act, "short", "hang")
		got.failed(t, messages.Unknown, messages.ErrTimeout)
		equal(t, "time", got.took, time.Second)
	})
}

func TestProgressCannotKeepACallForEver(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		got := inMemory(t, chaos.Script{Era: era}, supervisor.Policy{}).call(t.Context(), chaos.Act, "a", "progress 100 70s")
		got.failed(t, messages.Unknown, messages.ErrTimeout)
		equal(t, "time", got.took, time.Hour)
	})
}

func TestCallsRunOneAtATimeInOrderOfArrival(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era}, supervisor.Policy{})
		var calls []<-chan reply
		for i := range 10 {
			calls = append(calls, r.queue(t.Context(), chaos.Act, fmt.Sprint(i), "sleep 1s"))
		}
		status := r.Status()
		equal(t, "in flight and queued", [2]int{status.InFlight, status.Queued}, [2]int{1, 9})
		for i, call := range calls {
			equal(t, "time", (<-call).took, time.Duration(i+1)*time.Second)
		}
	})
}

func TestMaxInFlightPipelines(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era}, supervisor.Policy{MaxInFlight: 4})
		var calls []<-chan reply
		for i := range 8 {
			calls = append(calls, r.queue(t.Context(), chaos.Act, fmt.Sprint(i), "sleep 1s"))
		}
		for i, call := range calls {
			got := <-call
			got.is(t, fmt.Sprint("done ", i))
			equal(t, "time", got.took, time.Duration(1+i/4)*time.Second)
		}
	})
}

func TestFullQueueRefusesCallsButNotPingsOrRefreshes(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era}, supervisor.Policy{MaxQueued: 2})
		var calls []<-chan reply
		for _, id := range []string{"a", "b", "c"} {
			calls = append(calls, r.queue(t.Context(), chaos.Act, id, "sleep 1m"))
		}
		began := time.Now()
		refused := r.call(t.Context(), chaos.Act, "d")
		refused.failed(t, messages.NotSent, messages.ErrOverloaded)
		mentions(t, refused.err, "MaxQueued")
		must(t, r.Ping(t.Context(), nil))
		must(t, r.Refresh(t.Context()))
		equal(t, "time", time.Since(began), 0)
		for _, call := range calls {
			must(t, (<-call).err)
		}
	})
}

func TestCloseDrainsCallsInFlightAndRefusesTheRest(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era}, supervisor.Policy{MaxInFlight: 2})
		quick := r.queue(t.Context(), chaos.Act, "quick", "sleep 1s")
		slow := r.queue(t.Context(), chaos.Read, "slow", "hang")
		queued := r.queue(t.Context(), chaos.Act, "queued")
		events := r.sup.Events(t.Context())

		began := time.Now()
		must(t, r.sup.Remove(within(t, 4*time.Second), "chaos"))
		equal(t, "time to close", time.Since(began), 4*time.Second)
		(<-quick).is(t, "done quick")
		(<-slow).failed(t, messages.Unknown, messages.ErrClosed)
		got := <-queued
		got.failed(t, messages.NotSent, messages.ErrClosed)
		equal(t, "time in the queue", got.took, 0)

		r.call(t.Context(), chaos.Act, "late").failed(t, messages.NotSent, messages.ErrClosed)
		next(t, events, to(messages.Closed))
		equal(t, "state", r.Status().State, messages.Closed)
		equal(t, "starts", r.ledger.Starts(), 1)
		equal(t, "its handle", r.sup.Session("chaos"), nil)
		addInMemory(t, r.sup, supervisor.Server{Name: "chaos"}, chaos.Script{}).works("again")
	})
}

func TestCloseTakesServersInParallelWithinItsOwnTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sup := newSupervisor(t, supervisor.Options{})
		for i := range 5 {
			addInMemory(t, sup, supervisor.Server{Name: fmt.Sprint(i)}, chaos.Script{}).queue(t.Context(), chaos.Act, "a", "hang")
		}
		addInMemory(t, sup, supervisor.Server{Name: "starting"}, chaos.Script{SlowStart: time.Hour})
		addInMemory(t, sup, supervisor.Server{Name: "down"}, chaos.Script{FailStarts: chaos.UntilHealed})
		began := time.Now()
		must(t, sup.Close(context.Background()))
		equal(t, "time to close", time.Since(began), 30*time.Second)

		_, err := sup.Add(supervisor.Server{Name: "late", Transport: memoryTransport(nil)})
		mentions(t, err, "closed")
		if _, open := <-sup.Events(t.Context()); open {
			t.Error("a closed supervisor has events")
		}
	})
}

func TestEveryCallThatRacesCloseEnds(t *testing.T) {
	for range 50 {
		r := inMemory(t, chaos.Script{}, supervisor.Policy{MaxInFlight: 4}).ready()
		var calls []<-chan reply
		for i := range 16 {
			calls = append(calls, r.start(context.Background(), chaos.Act, fmt.Sprint(i)))
		}
		must(t, r.sup.Close(t.Context()))
		for i, call := range calls {
			runs := 1
			if got := <-call; got.err != nil {
				got.failed(t, messages.NotSent, messages.ErrClosed)
				runs = 0
			}
			equal(t, "runs", r.ledger.Runs(fmt.Sprint(i)), runs)
		}
	}
}

func TestCloseEndsAProgressFunctionsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{}, supervisor.Policy{}).ready()
		var running atomic.Bool
		ctx := supervisor.WithRequester(t.Context(), supervisor.Requester{Progress: func(ctx context.Context, _ *mcp.ProgressNotificationParams) {
			running.Store(true)
			<-ctx.Done()
			running.Store(false)
		}})
		done := r.queue(ctx, chaos.Act, "a", "progress 1", "hang")
		must(t, r.sup.Close(within(t, time.Second)))
		synctest.Wait()
		if running.Load() {
			t.Error("Close returned nil, and Progress still runs with a live context")
		}
		<-done
	})
}

// slowDial takes half a second to notice that its context has ended, and then succeeds or fails.
func slowDial(m *chaos.Memory, succeeds bool) transport.Func {
	return func(ctx context.Context) (mcp.Transport, error) {
		pipe := m.Start()
		<-ctx.Done()
		if time.Sleep(time.Second / 2); succeeds {
			return &mcp.IOTransport{Reader: pipe, Writer: pipe}, nil
		}
		return nil, errors.Join(ctx.Err(), pipe.Close())
	}
}

func TestAbandonedDialIsOverBeforeTheNextStartAndBeforeCloseReturns(t *testing.T) {
	for name, succeeds := range map[string]bool{"it succeeds": true, "it fails": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				t.Cleanup(func() { pass(time.Second) }) // so that a failure is not a deadlock too
				m := chaos.NewMemory(chaos.Script{})
				r := add(t, newSupervisor(t, supervisor.Options{}), supervisor.Server{Name: "chaos", Transport: slowDial(m, succeeds)}, m.Server)
				living := func() int {
					synctest.Wait()
					return r.ledger.Starts() - r.ledger.Count(chaos.Entry{Kind: chaos.Exit})
				}
				r.await(chaos.Entry{Kind: chaos.Start, Incarnation: 2})
				equal(t, "servers at the second start", living(), 1)
				mentions(t, r.Status().LastError, "StartTimeout")

				must(t, r.sup.Close(t.Context()))
				equal(t, "servers after Close", living(), 0)
			})
		})
	}
}
