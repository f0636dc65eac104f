package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
)

// The tests here hold the server's good behaviour against go-sdk's client.

func tryConnect(t *testing.T, server *chaos.Memory, opts *mcp.ClientOptions, version string) (*mcp.ClientSession, error) {
	stdio := server.Start()
	t.Cleanup(func() { stdio.Close() })
	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, opts)
	return client.Connect(t.Context(), &mcp.IOTransport{Reader: stdio, Writer: stdio}, &mcp.ClientSessionOptions{ProtocolVersion: version})
}

func connect(t *testing.T, server *chaos.Memory, opts *mcp.ClientOptions) *mcp.ClientSession {
	t.Helper()
	session, err := tryConnect(t, server, opts, "")
	check(t, err)
	t.Cleanup(func() { session.Close() })
	return session
}

func act(id string, steps ...string) *mcp.CallToolParams {
	return &mcp.CallToolParams{Name: chaos.Act, Arguments: chaos.Args(id, steps...)}
}

func text(t *testing.T, session *mcp.ClientSession, params *mcp.CallToolParams) string {
	t.Helper()
	result, err := session.CallTool(t.Context(), params)
	check(t, err)
	return result.Content[0].(*mcp.TextContent).Text
}

func refusal(t *testing.T, session *mcp.ClientSession, params *mcp.CallToolParams) *jsonrpc.Error {
	t.Helper()
	_, err := session.CallTool(t.Context(), params)
	failed, ok := errors.AsType[*jsonrpc.Error](err)
	if !ok {
		t.Fatalf("got %v, want a JSON-RPC error", err)
	}
	return failed
}

func toolNames(t *testing.T, session *mcp.ClientSession) (names []string) {
	t.Helper()
	for tool, err := range session.Tools(t.Context(), nil) {
		check(t, err)
		names = append(names, tool.Name)
	}
	return names
}

// echoing accepts each question, with its own message as the answer.
func echoing() *mcp.ClientOptions {
	return &mcp.ClientOptions{
		Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{
			Form: &mcp.FormElicitationCapabilities{}, URL: &mcp.URLElicitationCapabilities{},
		}},
		ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			if r.Params.Mode == "url" {
				return &mcp.ElicitResult{Action: "accept"}, nil
			}
			return &mcp.ElicitResult{Action: "accept", Content: object{"answer": r.Params.Message}}, nil
		},
	}
}

func TestErasNegotiate(t *testing.T) {
	for _, c := range []struct {
		era          chaos.Era
		client, want string
	}{
		{chaos.BothEras, "2026-07-28", "2026-07-28"},
		{chaos.BothEras, "2025-06-18", "2025-06-18"},
		{chaos.Legacy, "2026-07-28", "2025-11-25"},
		{chaos.Modern, "2026-07-28", "2026-07-28"},
		{chaos.Modern, "2025-11-25", ""},
	} {
		bubble(t, fmt.Sprint(c), func(t *testing.T) {
			server := chaos.NewMemory(chaos.Script{Era: c.era})
			session, err := tryConnect(t, server, nil, c.client)
			if c.want == "" {
				contains(t, fmt.Sprint(err), "2026-07-28")
				return
			}
			check(t, err)
			defer session.Close()
			equal(t, "version", session.InitializeResult().ProtocolVersion, c.want)
			equal(t, "name", session.InitializeResult().ServerInfo.Name, "chaos")
			equal(t, "text", text(t, session, act("c1")), "done c1")
			equal(t, "runs", server.Ledger().Runs("c1"), 1)
			equal(t, "faults", server.Ledger().Count(chaos.Entry{Kind: chaos.Fault}), 0)
		})
	}
}

func TestToolsArePagedAndAnnotated(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		server := chaos.NewMemory(chaos.Script{Era: era, ExtraTools: 2, PageSize: 3, TTL: time.Second})
		session := connect(t, server, nil)
		equal(t, "tools", toolNames(t, session), []string{"act", "read", "put", "extra-0", "extra-1"})
		equal(t, "pages", server.Ledger().Count(chaos.Entry{Method: "tools/list"}), 2)

		page, err := session.ListTools(t.Context(), nil)
		check(t, err)
		equal(t, "act is plain", page.Tools[0].Annotations == nil, true)
		equal(t, "read is read-only", page.Tools[1].Annotations.ReadOnlyHint, true)
		equal(t, "put is idempotent", page.Tools[2].Annotations.IdempotentHint, true)
		equal(t, "has the ttl", page.TTLMs == 1000, era == chaos.Modern)

		equal(t, "text", text(t, session, &mcp.CallToolParams{Name: "extra-1", Arguments: chaos.Args("c1")}), "done c1")
		contains(t, refusal(t, session, &mcp.CallToolParams{Name: "extra-2"}).Message, "unknown tool")
	})
}

func TestToolChangesAreAnnounced(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		changes := make(chan struct{}, 10)
		session := connect(t, chaos.NewMemory(chaos.Script{Era: era}), &mcp.ClientOptions{
			ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { changes <- struct{}{} },
		})
		synctest.Wait()
		text(t, session, act("c1", "add-tool new 3", "remove-tool put"))
		synctest.Wait()
		equal(t, "notifications", len(changes), 4)
		equal(t, "tools", toolNames(t, session), []string{"act", "read", "new"})
		equal(t, "text", text(t, session, &mcp.CallToolParams{Name: "new", Arguments: chaos.Args("c2")}), "done c2")
		contains(t, refusal(t, session, &mcp.CallToolParams{Name: chaos.Put}).Message, "unknown tool")
	})
}

func TestProgressRisesOverTheWholeCall(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		var got []string
		opts := echoing()
		opts.ProgressNotificationHandler = func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
			got = append(got, fmt.Sprintf("%v %v/%v", r.Params.ProgressToken, r.Params.Progress, r.Params.Total))
		}
		session := connect(t, chaos.NewMemory(chaos.Script{Era: era}), opts)
		text(t, session, act("no token", "progress 2"))

		params, began := act("c1", "progress 2 1s", "ask", "progress 1"), time.Now()
		params.SetProgressToken("p")
		text(t, session, params)
		synctest.Wait()
		equal(t, "progress", got, []string{"p 1/3", "p 2/3", "p 3/3"})
		equal(t, "time", time.Since(began), 2*time.Second)
	})
}

func TestAnswersReachTheResultAndTheLedger(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		server := chaos.NewMemory(chaos.Script{Era: era})
		got := text(t, connect(t, server, echoing()), act("c1", "run", "ask", "ask 2", "ask-url"))
		equal(t, "lines", strings.Split(got, "\n"),
			[]string{"done c1", "accept c1: question 1", "accept c1: question 2", "accept c1: question 3", "accept"})
		ledger := server.Ledger()
		equal(t, "runs", ledger.Runs("c1"), 1)
		equal(t, "questions", ledger.Count(chaos.Entry{Kind: chaos.Question, ID: "c1"}), 4)
		equal(t, "answers", ledger.Count(chaos.Entry{Kind: chaos.Answer, ID: "c1", Action: "accept"}), 4)
		equal(t, "second answer", ledger.Count(chaos.Entry{Kind: chaos.Answer, Detail: "c1: question 2"}), 1)
	})
}

func TestNoQuestionForAClientThatCannotAnswer(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		server := chaos.NewMemory(chaos.Script{Era: era})
		failed := refusal(t, connect(t, server, nil), act("c1", "ask"))
		contains(t, failed.Message, "did not declare form")
		equal(t, "is -32021", failed.Code == -32021, era == chaos.Modern)
		equal(t, "questions", server.Ledger().Count(chaos.Entry{Kind: chaos.Question}), 0)
	})
}

func TestModernCallContinuesOnLaterIncarnations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := chaos.NewMemory(chaos.Script{})
		opts := echoing()
		opts.MultiRoundTrip = &mcp.MultiRoundTripOptions{Disabled: true}
		params := act("c1", "run", "ask", "once crash")
		asking, err := connect(t, server, opts).CallTool(t.Context(), params)
		check(t, err)
		server.Kill()

		params.RequestState, params.InputResponses = asking.RequestState, mcp.InputResponseMap{}
		for key := range asking.InputRequests {
			params.InputResponses[key] = &mcp.ElicitResult{Action: "decline"}
		}
		if _, err := connect(t, server, opts).CallTool(t.Context(), params); err == nil {
			t.Error("the continuation is part of the first attempt, and should crash")
		}
		session := connect(t, server, opts)
		equal(t, "text", text(t, session, params), "done c1\ndecline")
		equal(t, "runs", server.Ledger().Runs("c1"), 1)

		params.Arguments = chaos.Args("another", "run", "ask")
		contains(t, refusal(t, session, params).Message, "not from this call")
	})
}

func TestAskForeverOutlastsAnyClient(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		server := chaos.NewMemory(chaos.Script{Era: era})
		session := connect(t, server, echoing())
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			defer cancel()
			_, _ = server.Ledger().WaitN(ctx, 8, chaos.Entry{Kind: chaos.Answer})
		}()
		if _, err := session.CallTool(ctx, act("c1", "ask-forever")); err == nil {
			t.Error("the call ended")
		}
		await(t, server.Ledger(), chaos.Entry{Kind: chaos.Answer, Detail: "c1: question 8"})
		equal(t, "runs", server.Ledger().Runs("c1"), 0)
	})
}

func TestCancellationStopsASleepingCall(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		server := chaos.NewMemory(chaos.Script{Era: era})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := connect(t, server, nil).CallTool(ctx, act("c1", "sleep 2s"))
		equal(t, "timed out", errors.Is(err, context.DeadlineExceeded), true)
		await(t, server.Ledger(), chaos.Entry{Kind: chaos.Cancel, ID: "c1"})
		time.Sleep(time.Hour)
		equal(t, "runs", server.Ledger().Runs("c1"), 0)
	})
}

func TestLimitedStepsCountAttemptsOfOneID(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		server := chaos.NewMemory(chaos.Script{Era: era})
		session := connect(t, server, nil)
		for id, name := range map[string]string{"c1": "c1", "c2": "c2", "": "act-e2630688d86f"} {
			params := act(id, "need-url", "first 2 error -5")
			failed := refusal(t, session, params)
			equal(t, "first", failed.Code, -32042)
			contains(t, string(failed.Data), `"mode":"url"`, "elicitationId")
			equal(t, "second", refusal(t, session, params).Code, -5)
			equal(t, "third", text(t, session, params), "done "+name)
		}
		equal(t, "runs", server.Ledger().Count(chaos.Entry{Kind: chaos.Run}), 3)
	})
}

func TestBadStepIsRefusedBeforeAnyRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := chaos.NewMemory(chaos.Script{})
		session := connect(t, server, nil)
		for step, want := range map[string]string{
			"explode":            `unknown step "explode"`,
			"once":               `unknown step ""`,
			"first crash":        "number of attempts",
			"sleep":              `want "sleep D"`,
			"sleep soon":         `want "sleep D"`,
			"crash now":          `want "crash"`,
			"big -1":             `want "big N [first|last]"`,
			"big 1 middle":       `want "big N [first|last]"`,
			"big 99999999999GiB": `want "big N [first|last]"`,
			"ask 0":              "from 1 to",
			"orphan":             "no children",
			"withdraw 1s":        "legacy",
		} {
			failed := refusal(t, session, act("c1", "run", step))
			equal(t, step, failed.Code, -32602)
			contains(t, failed.Message, step, want)
		}
		contains(t, refusal(t, session, act("c1", "reply", "ask")).Message, "legacy")
		equal(t, "runs", server.Ledger().Runs("c1"), 0)
	})
}
