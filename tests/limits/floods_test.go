//go:build linux

package limits

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

const (
	maxQueued        = 1024
	maxRounds        = 10
	breakerThreshold = 5
	stderrBytes      = 16 << 10
	// A flood of this many heavy notices is more than a small host may hold.
	floodSize = 25_000
)

// heavy is a call's id, which the server repeats in each notice.
var heavy = strings.Repeat("x", 4000)

func TestFloodOfNotificationsIsEndured(t *testing.T) {
	over(t, []link{legacyStdio, modernHTTP}, small, chaos.Script{}, func(h *host) {
		h.endured(h.call(h.t.Context(), heavy, fmt.Sprint("flood ", floodSize)))
	})
}

func TestFloodOfListChangesIsNotAFloodOfListings(t *testing.T) {
	over(t, []link{legacyStdio}, small, chaos.Script{}, func(h *host) {
		h.endured(h.call(h.t.Context(), "a", fmt.Sprint("list-changed ", floodSize)))
		if n := h.server.Ledger().Count(chaos.Entry{Kind: chaos.Request, Method: "tools/list"}); n > floodSize/100 {
			h.t.Errorf("the tools were fetched %d times", n)
		}
	})
}

func TestFloodOfProgressIsThinnedForARequesterThatIsStuck(t *testing.T) {
	over(t, []link{modernStdio}, small, chaos.Script{}, func(h *host) {
		var reports, last atomic.Int64
		ctx := supervisor.WithRequester(h.t.Context(), supervisor.Requester{Progress: func(ctx context.Context, p *mcp.ProgressNotificationParams) {
			if last.Store(int64(p.Progress)); reports.Add(1) == 1 {
				_, _ = h.server.Ledger().Wait(ctx, chaos.Entry{Kind: chaos.Run}) // until the flood is over
			}
		}})
		h.endured(h.call(ctx, heavy, fmt.Sprint("progress ", floodSize)))
		equal(h.t, "the last report", last.Load(), floodSize)
		equal(h.t, "the reports were thinned", reports.Load() < floodSize/4, true)
	})
}

func TestFloodOfStderrLeavesOnlyItsTail(t *testing.T) {
	over(t, []link{modernStdio}, small, chaos.Script{}, func(h *host) {
		h.endured(h.call(h.t.Context(), "a", "stderr-flood 128MiB", "stderr the end"))
		for !strings.Contains(h.Status().Stderr, "the end") {
			time.Sleep(time.Millisecond) // Nothing orders stderr with the reply.
		}
		if kept := len(h.Status().Stderr); kept > stderrBytes || kept < stderrBytes/2 {
			h.t.Errorf("%d bytes are kept, want close to %d and no more", kept, stderrBytes)
		}
	})
}

// person returns a context whose requester counts its questions, and accepts them or never answers.
func (h *host) person(answers bool) (context.Context, *atomic.Int64) {
	asked := new(atomic.Int64)
	return supervisor.WithRequester(h.t.Context(), supervisor.Requester{Elicit: func(ctx context.Context, _ *mcp.ElicitParams) (*mcp.ElicitResult, error) {
		if asked.Add(1); answers {
			return &mcp.ElicitResult{Action: "accept"}, nil
		}
		<-ctx.Done()
		return nil, ctx.Err()
	}}), asked
}

func TestFloodOfQuestionsInOneResultFailsItsCall(t *testing.T) {
	over(t, []link{modernStdio}, small, chaos.Script{}, func(h *host) {
		ctx, asked := h.person(false)
		h.refused(h.call(ctx, "a", "flood-questions 10000"), messages.Unknown, messages.ErrLimit, "questions at once")
		equal(h.t, "questions put to the person", asked.Load(), 0)
	})
}

func TestFloodOfInlineQuestionsIsRefusedToTheServer(t *testing.T) {
	over(t, []link{legacyStdio, legacyHTTP}, small, chaos.Script{}, func(h *host) {
		const flood, room = 1000, 64 + 1 // a round, and one for each call in flight
		ctx, asked := h.person(false)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		ended, began := make(chan error), time.Now()
		go func() { ended <- h.call(ctx, "a", fmt.Sprint("flood-questions ", flood), "hang") }()
		_, err := h.server.Ledger().WaitN(ctx, flood-room, chaos.Entry{Kind: chaos.Answer, Detail: "too many requests are open at once"})
		must(h.t, err)
		h.t.Logf("refused all the excess after %v", time.Since(began).Round(time.Millisecond))
		equal(h.t, "the person got no more than there is room for", asked.Load() <= room, true)
		cancel()
		equal(h.t, "the call was open until cancelled", errors.Is(<-ended, context.Canceled), true)
	})
}

func TestCallMayHaveTheMostRoundsButNoMore(t *testing.T) {
	over(t, []link{legacyStdio, modernStdio}, small, chaos.Script{}, func(h *host) {
		ctx, asked := h.person(true)
		h.works(h.call(ctx, "a", slices.Repeat([]string{"ask"}, maxRounds)...))
		equal(h.t, "questions", asked.Swap(0), maxRounds)
		h.refused(h.call(ctx, "b", "ask-forever"), messages.Unknown, messages.ErrLimit, "MaxRounds")
		equal(h.t, "questions", asked.Load(), maxRounds)
	})
}

func TestFullQueueRefusesAtOnceAndThenDrains(t *testing.T) {
	over(t, []link{modernStdio}, small, chaos.Script{}, func(h *host) {
		blocking, unblock := context.WithCancel(h.t.Context())
		defer unblock()
		go func() { _, _ = h.CallTool(blocking, params("first", "hang")) }()
		h.await(chaos.Entry{Kind: chaos.Fault, ID: "first"})

		ended := make(chan error, maxQueued+1)
		for range maxQueued + 1 {
			go func() {
				_, err := h.CallTool(h.t.Context(), params("queued"))
				ended <- err
			}()
		}
		h.began = time.Now()
		h.refused(<-ended, messages.NotSent, messages.ErrOverloaded, "MaxQueued")
		for range floodSize {
			equal(h.t, "one more call fails", h.call(h.t.Context(), "refused", heavy) != nil, true)
		}
		status := h.Status()
		equal(h.t, "calls in flight and queued", [2]int{status.InFlight, status.Queued}, [2]int{1, maxQueued})
		equal(h.t, "queued calls that were sent", h.requests("queued"), 0)

		unblock()
		for range maxQueued {
			h.works(<-ended)
		}
		equal(h.t, "queued and refused calls that were sent", [2]int{h.requests("queued"), h.requests("refused")}, [2]int{maxQueued, 0})
	})
}

func TestBreakerOpensAtItsThreshold(t *testing.T) {
	over(t, []link{modernHTTP}, small, chaos.Script{}, func(h *host) {
		once := supervisor.WithReplay(h.t.Context(), supervisor.ReplayUnsent)
		for range breakerThreshold {
			equal(h.t, "the call fails", h.call(once, "a", "status 500") != nil, true)
		}
		h.refused(h.call(once, "a"), messages.NotSent, messages.ErrBreakerOpen, "500")
		equal(h.t, "requests", h.requests("a"), breakerThreshold)
		h.works(h.Restart(h.t.Context()))
	})
}

func TestReaderOfEventsThatNeverReadsIsToldWhatItMissed(t *testing.T) {
	over(t, []link{legacyStdio}, small, chaos.Script{Resources: true, Subscriptions: true}, func(h *host) {
		const batch = 1000
		const uri = "chaos://a"
		h.works(h.Subscribe(h.t.Context(), &mcp.SubscribeParams{URI: uri}))
		reading, stop := context.WithCancel(h.t.Context())
		events := h.sup.Events(reading)
		began := time.Now()
		for range floodSize / batch {
			h.works(h.call(h.t.Context(), "a", slices.Repeat([]string{"update " + uri}, batch)...))
		}
		h.began = began
		h.endured(nil)

		stop()
		kept, dropped := 0, 0
		for event := range events {
			if notice, ok := event.(*messages.EventsDropped); ok {
				dropped += notice.Count
			} else {
				kept++
			}
		}
		if kept > 1024 || kept+dropped < floodSize {
			h.t.Errorf("of %d updates, %d were kept and %d said to be dropped", floodSize, kept, dropped)
		}
	})
}
