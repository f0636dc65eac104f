package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
)

// The tests here hold the HTTP front's good behaviour against go-sdk's client.

// A site is a server on a loopback port.
type site struct {
	*chaos.HTTP
	url    string
	client *http.Client
}

func serve(t *testing.T, script chaos.Script) *site {
	server := chaos.NewHTTP(script)
	listener := httptest.NewServer(server)
	t.Cleanup(listener.Close)
	t.Cleanup(server.Close)
	return &site{HTTP: server, url: listener.URL, client: listener.Client()}
}

func (s *site) connect(t *testing.T, path string, opts *mcp.ClientOptions) *mcp.ClientSession {
	t.Helper()
	var transport mcp.Transport = &mcp.StreamableClientTransport{Endpoint: s.url + path, HTTPClient: s.client}
	if path == "/sse" {
		transport = &mcp.SSEClientTransport{Endpoint: s.url + path, HTTPClient: s.client}
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, opts).Connect(t.Context(), transport, nil)
	check(t, err)
	t.Cleanup(func() { session.Close() })
	return session
}

func overHTTP(t *testing.T, f func(t *testing.T, era chaos.Era, path string)) {
	t.Run("legacy", func(t *testing.T) { f(t, chaos.Legacy, "/mcp") })
	t.Run("modern", func(t *testing.T) { f(t, chaos.Modern, "/mcp") })
	t.Run("sse", func(t *testing.T) { f(t, chaos.Legacy, "/sse") })
}

func TestHTTPCarriesCallsQuestionsAndChanges(t *testing.T) {
	for _, plain := range []bool{false, true} {
		overHTTP(t, func(t *testing.T, era chaos.Era, path string) {
			s, opts, changed := serve(t, chaos.Script{Era: era, PlainJSON: plain}), echoing(), make(chan struct{}, maxAnnouncements)
			opts.ToolListChangedHandler = func(context.Context, *mcp.ToolListChangedRequest) { changed <- struct{}{} }
			session := s.connect(t, path, opts)
			equal(t, "modern", session.InitializeResult().ProtocolVersion == "2026-07-28", era == chaos.Modern)
			equal(t, "text", text(t, session, act("c1", "ask")), "done c1\naccept c1: question 1")
			announced(t, s.connect(t, path, nil), "add-tool new", changed)
			equal(t, "tools", toolNames(t, session), []string{"act", "read", "put", "new"})
			equal(t, "error", refusal(t, session, act("c3", "error -32601")).Code, -32601)
			equal(t, "cancellations", s.Ledger().Count(chaos.Entry{Kind: chaos.Cancel}), 0)
		})
	}
}

func TestHTTPCallsAreCancelled(t *testing.T) {
	overHTTP(t, func(t *testing.T, era chaos.Era, path string) {
		s := serve(t, chaos.Script{Era: era})
		session := s.connect(t, path, nil)
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			defer cancel()
			_, _ = s.Ledger().Wait(ctx, fault("hang"))
		}()
		_, err := session.CallTool(ctx, act("c1", "hang"))
		equal(t, "cancelled", errors.Is(err, context.Canceled), true)
		await(t, s.Ledger(), chaos.Entry{Kind: chaos.Cancel, ID: "c1"})
	})
}

func TestLegacySessionsResumeAndEnd(t *testing.T) {
	s := serve(t, chaos.Script{Era: chaos.Legacy})
	session := s.connect(t, "/mcp", echoing())
	equal(t, "resumed", text(t, session, act("c1", "cut-resumable", "cut-resumable")), "done c1")
	equal(t, "runs", s.Ledger().Runs("c1"), 1)
	contains(t, text(t, session, act("c2", "ask-on-get")), "accept")
	id := session.ID()
	check(t, session.Close())
	equal(t, "deletes", s.Ledger().Count(chaos.Entry{Method: "DELETE", Headers: "Mcp-Session-Id: " + id}), 1)
}

func TestForgottenSessionsAreMissing(t *testing.T) {
	for name, forget := range map[string]func(*site, *mcp.ClientSession){
		"Kill":   func(s *site, _ *mcp.ClientSession) { s.Kill() },
		"Expire": func(s *site, _ *mcp.ClientSession) { s.Expire() },
		"step":   func(_ *site, session *mcp.ClientSession) { text(t, session, act("c0", "expire-sessions")) },
	} {
		s := serve(t, chaos.Script{Era: chaos.Legacy, RefuseGET: true})
		session := s.connect(t, "/mcp", nil)
		forget(s, session)
		_, err := session.CallTool(t.Context(), act("c1"))
		equal(t, fmt.Sprint(name, ": ", err), errors.Is(err, mcp.ErrSessionMissing), true)
		equal(t, name, text(t, s.connect(t, "/mcp", nil), act("c2")), "done c2")
	}
}

func TestArgumentsAreMirroredInHeaders(t *testing.T) {
	s := serve(t, chaos.Script{HeaderTools: true})
	session := s.connect(t, "/mcp", nil)
	equal(t, "tools", toolNames(t, session), []string{"act", "read", "put", "mirror"})
	text(t, session, &mcp.CallToolParams{Name: chaos.Mirror, Arguments: object{"id": "c1", "region": "süd", "count": 42, "dry": true}})
	post := await(t, s.Ledger(), chaos.Entry{Kind: chaos.HTTPRequest, Method: "POST", RPC: "tools/call", ID: "c1"})
	equal(t, "count", post.Header("mcp-param-count"), "42")
	contains(t, post.Header("Mcp-Param-Region"), "=?base64?")
}

func TestAProcessServesHTTP(t *testing.T) {
	server, _ := newProcess(t, chaos.Script{FailStarts: 1})
	launch := func(addr string) (*exec.Cmd, io.Closer) {
		name, args := server.HTTPCommand(addr)
		cmd := exec.CommandContext(t.Context(), name, args...)
		stdin, err := cmd.StdinPipe()
		check(t, err)
		check(t, cmd.Start())
		return cmd, stdin
	}
	visit := func(incarnation int) *mcp.ClientSession {
		addr := await(t, server.Ledger(), chaos.Entry{Kind: chaos.Listening, Incarnation: incarnation}).Detail
		s := &site{url: "http://" + addr, client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
		return s.connect(t, "/mcp", nil)
	}

	cmd, _ := launch("127.0.0.1:0")
	contains(t, fmt.Sprint(cmd.Wait()), "status 3")

	cmd, _ = launch("127.0.0.1:0")
	equal(t, "text", text(t, visit(2), act("c1", "reply", "crash")), "done c1")
	contains(t, fmt.Sprint(cmd.Wait()), "status 3")

	cmd, stdin := launch("127.0.0.1:0")
	equal(t, "text", text(t, visit(3), act("c2")), "done c2")
	check(t, stdin.Close())
	check(t, cmd.Wait())

	cmd, _ = launch("")
	contains(t, fmt.Sprint(cmd.Wait()), "status 1")
}
