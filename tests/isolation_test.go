package tests

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// Isolation.

func TestNoiseCostsNothingAndIsCounted(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era, BOM: true}, supervisor.Policy{})
		for _, step := range []string{"json-log", "null-error", "stray", "duplicate", "string-id", "flood 5000", "stdout [INFO] hello"} {
			r.call(t.Context(), chaos.Act, step, step).is(t, "done "+step)
		}
		status := r.Status()
		equal(t, "generation", status.Generation, 1)
		equal(t, "skipped", status.Skipped, 3)
		equal(t, "the last skipped", status.LastSkipped, "[INFO] hello")
	})
}

func TestUnknownContentBlockLeavesTheOthers(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		got := inMemory(t, chaos.Script{Era: era}, supervisor.Policy{}).call(t.Context(), chaos.Act, "a", "unknown-block")
		must(t, got.err)
		blocks := strings.Split(got.text, "\n")
		equal(t, "blocks", len(blocks), 3)
		equal(t, "the middle one says what it stands for", strings.HasPrefix(blocks[1], "[omitted"), true)
	})
}

func TestEndlessLineIsRefusedAndTheServerReplaced(t *testing.T) {
	r := asProcess(t, chaos.Script{}, supervisor.Policy{MaxMessageBytes: 1 << 20, ExitWait: time.Millisecond})
	events := r.ready().sup.Events(t.Context())
	r.call(within(t, time.Minute), chaos.Read, "a", "endless-line").failed(t, messages.Unknown, messages.ErrLimit)
	mentions(t, next(t, events, to(messages.Down)).Err, "does not end")
	r.works("b")
	equal(t, "requests", r.requests("a"), 1)
}

func TestPanicInACallbackCostsAtMostItsCall(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era}, supervisor.Policy{IsFailure: func(_ mcp.Result, err error) bool {
			if err != nil {
				panic("in IsFailure")
			}
			return false
		}})
		events := r.sup.Events(t.Context())
		ctx := supervisor.WithRequester(t.Context(), supervisor.Requester{
			Elicit:   func(context.Context, *mcp.ElicitParams) (*mcp.ElicitResult, error) { panic("in Elicit") },
			Progress: func(context.Context, *mcp.ProgressNotificationParams) { panic("in Progress") },
		})
		got := r.call(ctx, chaos.Act, "a", "ask")
		got.failed(t, messages.Unknown)
		mentions(t, got.err, "panic: in Elicit")
		r.call(ctx, chaos.Act, "b", "progress 3").is(t, "done b")
		r.call(ctx, chaos.Act, "c", "error 1").failed(t, messages.Answered)
		for _, where := range []string{"in Elicit", "in Progress", "in IsFailure"} {
			event := next[*messages.Panicked](t, events, nil)
			equal(t, "the panic", event.Err.Value, where)
			equal(t, "its stack is the callback's", strings.Contains(event.Err.Stack, "isolation_test.go"), true)
		}
		equal(t, "generation", r.Status().Generation, 1)
	})
}

type blockedWriter chan struct{}

func (w blockedWriter) Write(p []byte) (int, error) {
	<-w
	return len(p), nil
}

func TestHostCodeThatBlocksHoldsUpNothing(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		never := make(chan struct{})
		defer close(never)
		sup := newSupervisor(t, supervisor.Options{Logger: zerolog.New(blockedWriter(never))})
		_, err := sup.Add(supervisor.Server{Name: "dialing", Transport: transport.Func(func(context.Context) (mcp.Transport, error) {
			<-never
			return nil, errors.New("too late")
		})})
		must(t, err)
		r := addInMemory(t, sup, supervisor.Server{Name: "chaos"}, chaos.Script{Era: era})
		stuck := supervisor.Requester{
			Elicit:   func(context.Context, *mcp.ElicitParams) (*mcp.ElicitResult, error) { <-never; return nil, nil },
			Progress: func(context.Context, *mcp.ProgressNotificationParams) { <-never },
		}
		got := r.call(supervisor.WithRequester(within(t, time.Second), stuck), chaos.Act, "a", "progress 3", "ask")
		got.failed(t, messages.Unknown, context.DeadlineExceeded)
		equal(t, "time", got.took, time.Second)
		r.call(supervisor.WithRequester(t.Context(), stuck), chaos.Act, "b", "progress 3").is(t, "done b")
		r.works("c")
		must(t, sup.Close(t.Context()))
	})
}

func TestTransportFunctionThatFailsIsAFailedStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := mcp.NewServer(&mcp.Implementation{Name: "sdk"}, nil)
		mcp.AddTool(server, &mcp.Tool{Name: "greet"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "hello"}}}, nil, nil
		})
		dials := 0
		session, err := newSupervisor(t, supervisor.Options{}).Add(supervisor.Server{
			Name: "custom",
			Transport: transport.Func(func(ctx context.Context) (mcp.Transport, error) {
				switch dials++; dials {
				case 1:
					panic("in a transport")
				case 2:
					return nil, errors.New("refused")
				case 3:
					return nil, nil
				}
				near, far := mcp.NewInMemoryTransports()
				_, err := server.Connect(ctx, far, nil)
				return near, err
			}),
		})
		must(t, err)
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "greet"})
		must(t, err)
		equal(t, "the result", textOf(result), "hello")
		equal(t, "generation", session.Status().Generation, 4)
	})
}

func TestSickServersDoNotDelayAHealthyOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sup := newSupervisor(t, supervisor.Options{})
		for i, script := range []chaos.Script{{Frozen: true}, {FailStarts: chaos.UntilHealed}, {Listing: chaos.ListHang}, {SlowStart: time.Hour}} {
			addInMemory(t, sup, supervisor.Server{Name: fmt.Sprint(i)}, script).queue(t.Context(), chaos.Act, "a", "deaf", "hang")
		}
		healthy := addInMemory(t, sup, supervisor.Server{Name: "healthy"}, chaos.Script{})
		for i := range 300 {
			got := healthy.call(t.Context(), chaos.Act, fmt.Sprint(i))
			must(t, got.err)
			equal(t, "time", got.took, 0)
			pass(time.Second)
		}
	})
}

func TestReaderOfEventsThatFallsBehindIsToldSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{}, supervisor.Policy{}).ready()
		events := r.sup.Events(t.Context())
		const restarts = 400
		for range restarts {
			must(t, r.Restart(t.Context()))
		}
		must(t, r.sup.Close(t.Context()))
		kept, dropped := 0, 0
		var last messages.Event
		for last = range events {
			if notice, ok := last.(*messages.EventsDropped); ok {
				dropped += notice.Count
			} else {
				kept++
			}
		}
		equal(t, "some were dropped", dropped > 0, true)
		equal(t, "kept and dropped", kept+dropped, 3*restarts+2)
		equal(t, "the last event", last.(*messages.StateChanged).State, messages.Closed)
	})
}

func TestInvalidServerIsRefusedByField(t *testing.T) {
	sup := newSupervisor(t, supervisor.Options{})
	addInMemory(t, sup, supervisor.Server{Name: "taken"}, chaos.Script{})
	stdio := transport.Stdio{Command: "server"}
	with := func(p supervisor.Policy) supervisor.Server {
		return supervisor.Server{Name: "x", Transport: stdio, Policy: p}
	}
	over := func(t transport.Transport) supervisor.Server { return supervisor.Server{Name: "x", Transport: t} }
	for want, server := range map[string]supervisor.Server{
		"Name is empty":         {Transport: stdio},
		"Name holds":            {Name: "a\x1b[2J", Transport: stdio},
		"Name is taken":         {Name: "taken", Transport: stdio},
		"Transport is not set":  over(nil),
		"Transport is a nil":    over((*transport.Stdio)(nil)),
		"function is nil":       over(transport.Func(nil)),
		"Command is empty":      over(transport.Stdio{}),
		"Args[1]":               over(transport.Stdio{Command: "x", Args: []string{"", "\x00"}}),
		"Env: the name":         over(transport.Stdio{Command: "x", Env: map[string]string{"KEY=hunter2": ""}}),
		"Policy.MaxInFlight":    with(supervisor.Policy{MaxInFlight: -1}),
		"Policy.MaxDepth":       with(supervisor.Policy{MaxDepth: 1001}),
		"Policy.Replay":         with(supervisor.Policy{Replay: "sometimes"}),
		"Policy.BackoffInitial": with(supervisor.Policy{BackoffInitial: time.Minute, BackoffMax: time.Second}),
		"Policy.BackoffJitter":  with(supervisor.Policy{BackoffJitter: math.NaN()}),
	} {
		_, err := sup.Add(server)
		mentions(t, err, want)
		equal(t, "a secret is shown", strings.Contains(err.Error(), "hunter2"), false)
	}
	equal(t, "servers", len(sup.Sessions()), 1)
}

func TestLargestLimitsMeanNoLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{Era: chaos.Legacy}, supervisor.Policy{
			MaxInFlight: math.MaxInt, MaxQueued: math.MaxInt, MaxRounds: math.MaxInt, MaxMessageBytes: math.MaxInt,
			StderrBytes: math.MaxInt, CallTimeout: math.MaxInt64, AnswerTimeout: math.MaxInt64,
		})
		r.call(answering(t.Context(), "blue"), chaos.Act, "a", "sleep 100h", "ask").is(t, "done a\naccept blue")
	})
}

func TestRuleThatBlocksHoldsUpNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		var first atomic.Bool
		r := inMemory(t, chaos.Script{Era: chaos.Legacy}, supervisor.Policy{IsFailure: func(mcp.Result, error) bool {
			if !first.Swap(true) {
				<-release
			}
			return false
		}}).ready()
		r.call(answering(t.Context(), "ann"), chaos.Act, "a").is(t, "done a")
		if got := r.call(answering(t.Context(), "bob"), chaos.Act, "b"); got.err != nil {
			t.Errorf("after %v: %v", got.took, got.err)
		}
	})
}
