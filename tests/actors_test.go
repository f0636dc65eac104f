package tests

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// The front door for a host's own actors.

// A hostActor shows a test what it is sent.
type hostActor struct {
	system *actor.ActorSystem
	pid    *actor.PID
	to     *actor.PID
	inbox  chan any
}

func withActor(t *testing.T, era chaos.Era, log slog.Handler) (*rig, *hostActor) {
	return withActorAnd(t, era, log, supervisor.Options{})
}

func withActorAnd(t *testing.T, era chaos.Era, log slog.Handler, options supervisor.Options) (*rig, *hostActor) {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(log) }))
	t.Cleanup(func() { pass(time.Second) }) // protoactor's goroutine for dead letters
	options.ActorSystem = system
	r := addInMemory(t, newSupervisor(t, options), supervisor.Server{Name: "chaos"}, chaos.Script{Era: era})
	a := &hostActor{system: system, to: r.PID(), inbox: make(chan any, 1024)}
	a.pid = system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if _, started := ctx.Message().(*actor.Started); !started {
			a.inbox <- ctx.Message()
		}
	}))
	return r, a
}

func (a *hostActor) send(msg any) { a.system.Root.RequestWithCustomSender(a.to, msg, a.pid) }

func receive[M any](t *testing.T, a *hostActor) M {
	t.Helper()
	got := <-a.inbox
	m, ok := got.(M)
	if !ok {
		t.Fatalf("got %T, want %T", got, m)
	}
	return m
}

func toolCall(id string, steps ...string) *messages.Call {
	return &messages.Call{Params: &mcp.CallToolParams{Name: chaos.Act, Arguments: chaos.Args(id, steps...)}}
}

func TestActorGetsQuestionsAndProgressThenOneResult(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		_, a := withActor(t, era, slog.DiscardHandler)
		call := toolCall("a", "ask", "progress 2", "duplicate")
		a.send(call)
		question := receive[*messages.Elicit](t, a)
		equal(t, "the question's request", question.Request, messages.Request(call))
		question.Reply(accept("blue"), nil)
		question.Reply(accept("red"), nil)
		equal(t, "progress", receive[*messages.Progress](t, a).Params.Progress, 1)
		equal(t, "progress", receive[*messages.Progress](t, a).Params.Progress, 2)
		result := receive[*messages.Result](t, a)
		equal(t, "the result's request", result.Request, messages.Request(call))
		equal(t, "the result", textOf(result.Value.(*mcp.CallToolResult)), "done a\naccept blue")
		pass(2 * time.Hour)
		equal(t, "further messages", len(a.inbox), 0)
	})
}

func TestActorsPingRefreshAndListOvertakeItsCall(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r, a := withActor(t, era, slog.DiscardHandler)
		slow := toolCall("slow", "sleep 5s")
		a.send(slow)
		for _, request := range []messages.Request{&messages.Ping{}, &messages.Refresh{}, &messages.Call{Params: &mcp.ListToolsParams{}}} {
			a.send(request)
			result := receive[*messages.Result](t, a)
			must(t, result.Err)
			equal(t, "the result's request", result.Request, request)
		}

		queued, closing := toolCall("queued"), &messages.Close{}
		a.send(queued)
		a.send(closing)
		failedWith(t, receive[*messages.Result](t, a).Err, messages.NotSent, messages.ErrClosed)
		for _, request := range []messages.Request{slow, closing} {
			result := receive[*messages.Result](t, a)
			must(t, result.Err)
			equal(t, "the result's request", result.Request, request)
		}
		equal(t, "servers left", len(r.sup.Sessions()), 0)
		must(t, r.sup.Close(t.Context()))
		equal(t, "the host's system is stopped", a.system.IsStopped(), false)
	})
}

func TestActorsCallEndsWithItsContext(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		_, a := withActor(t, era, slog.DiscardHandler)
		call, began := toolCall("a", "hang"), time.Now()
		call.Context = within(t, time.Second)
		a.send(call)
		failedWith(t, receive[*messages.Result](t, a).Err, messages.Unknown, context.DeadlineExceeded)
		equal(t, "time", time.Since(began), time.Second)
	})
}

func TestActorThatStopsCancelsItsCalls(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r, a := withActor(t, era, slog.DiscardHandler)
		a.send(toolCall("asking", "ask", "hang"))
		question := receive[*messages.Elicit](t, a)
		a.system.Root.Stop(a.pid)
		synctest.Wait()
		equal(t, "the question's context", question.Context.Err(), context.Canceled)
		r.works("next")
	})
}

func TestFutureGetsOnlyTheResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, a := withActor(t, chaos.Legacy, slog.DiscardHandler)
		got, err := a.system.Root.RequestFuture(r.PID(), toolCall("a", "progress 1", "ask"), time.Minute).Result()
		must(t, err)
		equal(t, "the result", textOf(got.(*messages.Result).Value.(*mcp.CallToolResult)), "done a\ndecline")
	})
}

func TestWrongMessageGetsAClearResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, a := withActor(t, chaos.Modern, slog.DiscardHandler)
		for _, wrong := range []any{"hello", *toolCall("by value"), &messages.Call{}, (*messages.Call)(nil), &messages.Call{Params: &mcp.ElicitParams{}}} {
			a.send(wrong)
			failedWith(t, receive[*messages.Result](t, a).Err, messages.NotSent, messages.ErrInvalid)
		}
		r.works("a")
		equal(t, "generation", r.Status().Generation, 1)
	})
}

func TestEveryRequestThatRacesCloseGetsOneReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 20 {
			r, a := withActor(t, chaos.Modern, slog.DiscardHandler)
			r.ready()
			a.send(&messages.Close{})
			for range 500 {
				a.send(&messages.Ping{})
			}
			synctest.Wait()
			equal(t, "replies", len(a.inbox), 501)
		}
	})
}

func TestKeeperStoppedByTheHostSettlesItsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, a := withActor(t, chaos.Modern, slog.DiscardHandler)
		flying := r.queue(t.Context(), chaos.Act, "a", "hang")
		a.system.Root.Stop(r.PID())
		(<-flying).failed(t, messages.Unknown, messages.ErrClosed)
		equal(t, "state", r.Status().State, messages.Closed)
	})
}

func TestRequestInTheMailboxOfAKeeperThatStopsIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, a := withActor(t, chaos.Modern, slog.DiscardHandler)
		r.ready()
		keeper, _ := a.system.ProcessRegistry.Get(r.PID())
		request := toolCall("a")

		keeper.SendSystemMessage(r.PID(), &actor.SuspendMailbox{})
		a.send(request)
		a.system.Root.Stop(r.PID())
		synctest.Wait()
		keeper.SendSystemMessage(r.PID(), &actor.ResumeMailbox{})
		synctest.Wait()

		equal(t, "replies", len(a.inbox), 1)
		result := receive[*messages.Result](t, a)
		equal(t, "the request", result.Request, messages.Request(request))
		failedWith(t, result.Err, messages.NotSent, messages.ErrClosed)
	})
}

func TestActorDoesNotWaitOutItsOwnAbandonedCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, a := withActor(t, chaos.Legacy, slog.DiscardHandler)
		hung := toolCall("a", "hang")
		hung.Context = within(t, time.Second)
		a.send(hung)
		failedWith(t, receive[*messages.Result](t, a).Err, messages.Unknown)
		began := time.Now()
		a.send(toolCall("b"))
		must(t, receive[*messages.Result](t, a).Err)
		equal(t, "the wait", time.Since(began), 0)
	})
}
