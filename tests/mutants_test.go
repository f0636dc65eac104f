package tests

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// These hold the parts of a promise that a seeded schedule meets rarely, or only by a race.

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

func TestQuestionOfAnAbandonedCallIsNotTakenForAnAnonymousCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Bool
		sup := newSupervisor(t, supervisor.Options{Fallback: supervisor.Requester{
			Elicit: func(context.Context, *mcp.ElicitParams) (*mcp.ElicitResult, error) {
				asked.Store(true)
				return accept("the fallback"), nil
			},
		}})
		r := addInMemory(t, sup, supervisor.Server{Name: "chaos"}, chaos.Script{Era: chaos.Legacy})

		r.call(answering(within(t, time.Second), "ann"), chaos.Act, "a", "busy 2s", "ask").failed(t, messages.Unknown)
		r.call(t.Context(), chaos.Act, "b", "sleep 2s").is(t, "done b")

		equal(t, "the fallback was asked", asked.Load(), false)
		equal(t, "the server was told", r.await(chaos.Entry{Kind: chaos.Answer, ID: "a"}).Action, "cancel")
	})
}
