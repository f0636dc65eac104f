package chaos_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
)

type dialer func(chaos.Script, *mcp.ClientOptions) (*mcp.ClientSession, *chaos.Server)

func onAllFronts(t *testing.T, f func(*testing.T, chaos.Era, dialer)) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		f(t, era, func(script chaos.Script, opts *mcp.ClientOptions) (*mcp.ClientSession, *chaos.Server) {
			script.Era = era
			server := chaos.NewMemory(script)
			return connect(t, server, opts), server.Server
		})
	})
	t.Run("http", func(t *testing.T) {
		overHTTP(t, func(t *testing.T, era chaos.Era, path string) {
			f(t, era, func(script chaos.Script, opts *mcp.ClientOptions) (*mcp.ClientSession, *chaos.Server) {
				script.Era = era
				s := serve(t, script)
				return s.connect(t, path, opts), s.Server
			})
		})
	})
}

func TestOnlyToolsAreDeclaredByDefault(t *testing.T) {
	onAllFronts(t, func(t *testing.T, _ chaos.Era, dial dialer) {
		session, _ := dial(chaos.Script{}, nil)
		equal(t, "capabilities", session.InitializeResult().Capabilities, &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{ListChanged: true}})
		_, err := session.ListPrompts(t.Context(), nil)
		contains(t, fmt.Sprint(err), "no method")
	})
}

func TestPromptsAreListedGotAndCompleted(t *testing.T) {
	onAllFronts(t, func(t *testing.T, _ chaos.Era, dial dialer) {
		changed := make(chan struct{}, maxAnnouncements)
		session, _ := dial(chaos.Script{Prompts: true, Completions: true, PageSize: 2, Instructions: "be kind"}, &mcp.ClientOptions{
			PromptListChangedHandler: func(context.Context, *mcp.PromptListChangedRequest) { changed <- struct{}{} },
		})
		equal(t, "instructions", session.InitializeResult().Instructions, "be kind")
		announced(t, session, "add-prompt new", changed)
		var names []string
		for prompt, err := range session.Prompts(t.Context(), nil) {
			check(t, err)
			names = append(names, prompt.Name)
		}
		equal(t, "prompts", names, []string{"greet", "plain", "spare", "new"})

		got, err := session.GetPrompt(t.Context(), &mcp.GetPromptParams{Name: "greet", Arguments: map[string]string{"name": "bob"}})
		check(t, err)
		equal(t, "text", got.Messages[0].Content.(*mcp.TextContent).Text, "hello bob")
		_, err = session.GetPrompt(t.Context(), &mcp.GetPromptParams{Name: "greet"})
		contains(t, fmt.Sprint(err), "needs the argument")

		completed, err := session.Complete(t.Context(), &mcp.CompleteParams{
			Ref: &mcp.CompleteReference{Type: "ref/prompt", Name: "greet"}, Argument: mcp.CompleteParamsArgument{Name: "name", Value: "al"},
		})
		check(t, err)
		equal(t, "completions", completed.Completion.Values, []string{"alice", "alina"})
	})
}

func TestResourcesAreListedAndRead(t *testing.T) {
	onAllFronts(t, func(t *testing.T, _ chaos.Era, dial dialer) {
		changed := make(chan struct{}, maxAnnouncements)
		session, server := dial(chaos.Script{Resources: true, PageSize: 1, Listing: chaos.ListError, ListingOf: "resources/templates/list"}, &mcp.ClientOptions{
			ResourceListChangedHandler: func(context.Context, *mcp.ResourceListChangedRequest) { changed <- struct{}{} },
		})
		announced(t, session, "add-resource chaos://new", changed)
		var uris []string
		for resource, err := range session.Resources(t.Context(), nil) {
			check(t, err)
			uris = append(uris, resource.URI)
		}
		equal(t, "resources", uris, []string{"chaos://a", "chaos://b", "chaos://blob", "chaos://new"})
		equal(t, "tools", len(toolNames(t, session)), 3)
		_, err := session.ListResourceTemplates(t.Context(), nil)
		contains(t, fmt.Sprint(err), "on purpose")
		check(t, server.Heal())
		page, err := session.ListResourceTemplates(t.Context(), nil)
		check(t, err)
		equal(t, "template", page.ResourceTemplates[0].URITemplate, "chaos://items/{id}")

		for uri, want := range map[string]string{"chaos://new": "text of chaos://new", "chaos://items/7": "text of chaos://items/7", "chaos://blob": "\x00\x01\x02"} {
			read, err := session.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: uri})
			check(t, err)
			equal(t, uri, read.Contents[0].Text+string(read.Contents[0].Blob), want)
		}
		_, err = session.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: "chaos://none"})
		contains(t, fmt.Sprint(err), "unknown resource")
	})
}

func TestUpdatesReachOnlySubscribers(t *testing.T) {
	onAllFronts(t, func(t *testing.T, _ chaos.Era, dial dialer) {
		updated := make(chan string, 4)
		session, server := dial(chaos.Script{Resources: true, Subscriptions: true}, &mcp.ClientOptions{
			ResourceUpdatedHandler: func(_ context.Context, r *mcp.ResourceUpdatedNotificationRequest) { updated <- r.Params.URI },
		})
		for _, uri := range []string{"chaos://a", "chaos://b"} {
			check(t, session.Subscribe(t.Context(), &mcp.SubscribeParams{URI: uri}))
			await(t, server.Ledger(), chaos.Entry{Kind: chaos.Subscribe, Detail: uri})
		}
		check(t, session.Unsubscribe(t.Context(), &mcp.UnsubscribeParams{URI: "chaos://a"}))
		await(t, server.Ledger(), chaos.Entry{Kind: chaos.Unsubscribe, Detail: "chaos://a"})
		text(t, session, act("c1", "update chaos://a", "update chaos://blob", "update chaos://b"))
		equal(t, "first update", <-updated, "chaos://b")
	})
}

func TestLogsHonourTheLevel(t *testing.T) {
	for logging, want := range map[chaos.Logging]map[chaos.Era][]string{
		chaos.NoLogging:      {},
		chaos.WithLogging:    {chaos.Legacy: {"error it broke"}, chaos.Modern: {"error it broke"}},
		chaos.RefusedLogging: {chaos.Legacy: {"info c1", "error it broke"}},
	} {
		inBothEras(t, func(t *testing.T, era chaos.Era) {
			var got []string
			server := chaos.NewMemory(chaos.Script{Era: era, Logging: logging})
			session := connect(t, server, &mcp.ClientOptions{LoggingMessageHandler: func(_ context.Context, r *mcp.LoggingMessageRequest) {
				got = append(got, fmt.Sprint(r.Params.Level, " ", r.Params.Data))
			}})
			params := act("c1", "log info", "log error it broke")
			if era == chaos.Modern {
				params.Meta = mcp.Meta{mcp.MetaKeyLogLevel: "warning"}
			} else {
				err := session.SetLoggingLevel(t.Context(), &mcp.SetLoggingLevelParams{Level: "warning"})
				equal(t, "accepted", err == nil, logging == chaos.WithLogging)
			}
			text(t, session, params)
			synctest.Wait()
			equal(t, "logs", got, want[era])
			equal(t, "declared", session.InitializeResult().Capabilities.Logging != nil, logging != chaos.NoLogging)
			equal(t, "levels", server.Ledger().Count(chaos.Entry{Kind: chaos.LogLevel, Detail: "warning"}), 1)
		})
	}
}

func TestSamplingAndRootsNeedTheirCapabilities(t *testing.T) {
	onAllFronts(t, func(t *testing.T, _ chaos.Era, dial dialer) {
		session, _ := dial(chaos.Script{}, &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})
		equal(t, "report", text(t, session, act("c1", "capabilities")), "done c1\ncapabilities {}")
		contains(t, refusal(t, session, act("c2", "sample")).Message, "did not declare sampling")
		contains(t, refusal(t, session, act("c3", "roots")).Message, "did not declare roots")

		session, _ = dial(chaos.Script{}, &mcp.ClientOptions{
			CreateMessageHandler: func(_ context.Context, r *mcp.CreateMessageRequest) (*mcp.CreateMessageResult, error) {
				return &mcp.CreateMessageResult{Role: "assistant", Model: "echo", Content: r.Params.Messages[0].Content}, nil
			},
		})
		contains(t, text(t, session, act("c4", "sample", "roots", "capabilities")), "done c4\nsampled c4: question 1\nroots\n", `"sampling":{`)
	})
}

func TestRootsAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := dial(t, chaos.NewMemory(chaos.Script{}))
		w.request(0, "initialize", object{"capabilities": object{"roots": object{}}})
		w.expect(`"serverInfo"`)
		w.call(1, "roots")
		w.expect(`"id":1`, `"roots/list"`)
		w.send(object{"id": 1, "result": object{"roots": []object{{"uri": "file:///a"}, {"uri": "file:///b"}}}})
		w.expect("roots file:///a file:///b")
	})
}

func TestScriptedToolsKeepTheirDefinitions(t *testing.T) {
	onAllFronts(t, func(t *testing.T, era chaos.Era, dial dialer) {
		session, _ := dial(chaos.Script{TaskTool: true, TypedTool: true, Description: "revised"}, nil)
		equal(t, "tools", toolNames(t, session), []string{"act", "read", "put", "needs-task", "typed"})
		page, err := session.ListTools(t.Context(), nil)
		check(t, err)
		equal(t, "description", page.Tools[0].Description, "revised")
		contains(t, fmt.Sprint(page.Tools[4].OutputSchema), "required:[id]")
		equal(t, "code", refusal(t, session, &mcp.CallToolParams{Name: chaos.NeedsTask}).Code, map[chaos.Era]int64{chaos.Legacy: -32601, chaos.Modern: -32021}[era])
		for step, want := range map[string]any{"run": object{"id": "c1"}, "structured": object{"id": "c1"}, "misfit": object{"id": json.Number("7")}, "unstructured": nil} {
			result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: chaos.Typed, Arguments: chaos.Args("c1", step)})
			check(t, err)
			equal(t, step, result.StructuredContent, want)
		}
	})
}

const maxAnnouncements = 1000

// announced repeats a step until its notification arrives, because go-sdk
// opens its listen stream in the background.
func announced(t *testing.T, session *mcp.ClientSession, step string, arrived <-chan struct{}) {
	t.Helper()
	for range maxAnnouncements {
		text(t, session, act("announce", step, "sleep 1ms"))
		if len(arrived) > 0 {
			return
		}
	}
	t.Fatalf("%q announced nothing", step)
}
