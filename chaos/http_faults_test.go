package chaos_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/mcpvisor/mcpvisor/chaos"
)

// A raw client shows HTTP responses as they are.
type raw struct {
	*site
	t      *testing.T
	header http.Header
	params object // sent with every call
}

func rawClient(t *testing.T, script chaos.Script) *raw {
	c := &raw{site: serve(t, script), t: t, params: object{}, header: http.Header{
		"Accept": {"application/json, text/event-stream"}, "Content-Type": {"application/json"},
	}}
	c.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	switch script.Era {
	case chaos.Legacy:
		id := c.do(t.Context(), "POST", "/mcp", rpc("initialize", nil)).header.Get("Mcp-Session-Id")
		c.header.Set("Mcp-Session-Id", id)
	case chaos.Modern:
		c.header.Set("Mcp-Protocol-Version", "2026-07-28")
		c.header.Set("Mcp-Method", "tools/call")
		c.header.Set("Mcp-Name", chaos.Act)
		c.params["_meta"] = object{"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": object{}}
	}
	return c
}

func rpc(method string, params object) string {
	body, _ := json.Marshal(object{"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
	return string(body)
}

// An outcome has a nil body if there was no response.
type outcome struct {
	status int
	header http.Header
	body   *bufio.Reader
	err    error
}

func (c *raw) do(ctx context.Context, method, path, body string) outcome {
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body))
	check(c.t, err)
	request.Header = c.header.Clone()
	response, err := c.client.Do(request)
	if err != nil {
		return outcome{err: err}
	}
	c.t.Cleanup(func() { response.Body.Close() })
	return outcome{status: response.StatusCode, header: response.Header, body: bufio.NewReader(response.Body)}
}

func (c *raw) call(steps ...string) outcome {
	c.params["name"], c.params["arguments"] = chaos.Act, chaos.Args("c1", steps...)
	return c.do(c.t.Context(), "POST", "/mcp", rpc("tools/call", c.params))
}

// String reads the response, up to a MiB.
func (o outcome) String() string {
	if o.body == nil {
		return "no response"
	}
	body, err := io.ReadAll(io.LimitReader(o.body, 1<<20))
	return fmt.Sprintf("status %d %v, %d bytes, error %v: %s", o.status, o.header, len(body), err, body)
}

// field reads a stream up to its next field of this name.
func (o outcome) field(t *testing.T, name string) string {
	t.Helper()
	check(t, o.err)
	for {
		line, err := o.body.ReadString('\n')
		check(t, err)
		if value, ok := strings.CutPrefix(line, name+": "); ok {
			return strings.TrimSpace(value)
		}
	}
}

func TestStepsShapeTheHTTPResponse(t *testing.T) {
	for _, c := range []struct {
		steps string
		runs  int
		want  []string
	}{
		{"status 429 7", 0, []string{"status 429", "Retry-After:[7]"}},
		{"status 401", 0, []string{"status 401", "invalid_token"}},
		{"run, status 503", 1, []string{"status 503"}},
		{"status-error 400 -32602", 0, []string{"status 400", `"id":1,"error":{"code":-32602`}},
		{"html", 0, []string{"status 200", "text/html"}},
		{"accepted", 0, []string{"status 202", " 0 bytes"}},
		{"run, cut", 1, []string{"no response"}},
		{"crash", 0, []string{"no response"}},
		{"cut-stream", 0, []string{"event-stream", "unexpected EOF", `data: {"jsonrpc"`}},
		{"open-stream, status 500", 0, []string{"status 200", "unexpected EOF"}},
		{"close-stdout", 0, []string{"event-stream", " 0 bytes, error <nil>"}},
		{"plain-json, big 100000", 1, []string{"application/json", " 100000 bytes, error <nil>"}},
		{"plain-json, reply, crash", 1, []string{"application/json", "error <nil>", "done c1"}},
		{"plain-json, endless-line", 1, []string{"application/json", " 1048576 bytes"}},
		{"endless-line", 1, []string{"event-stream", " 1048576 bytes"}},
	} {
		for _, era := range []chaos.Era{chaos.Legacy, chaos.Modern} {
			t.Run(fmt.Sprint(era, " ", c.steps), func(t *testing.T) {
				client := rawClient(t, chaos.Script{Era: era})
				contains(t, client.call(strings.Split(c.steps, ", ")...).String(), c.want...)
				equal(t, "runs", client.Ledger().Runs("c1"), c.runs)
				equal(t, "cancellations", client.Ledger().Count(chaos.Entry{Kind: chaos.Cancel}), 0)
			})
		}
	}
}

func TestAStatusCanBeLimitedToTheFirstAttempt(t *testing.T) {
	c := rawClient(t, chaos.Script{Era: chaos.Modern})
	equal(t, "first", c.call("once status 429").status, 429)
	contains(t, c.call("once status 429").String(), "done c1")
}

func TestTheScriptShapesTheHTTPResponse(t *testing.T) {
	for _, c := range []struct {
		script       chaos.Script
		method, path string
		want         []string
	}{
		{chaos.Script{Status: 503, RetryAfter: "2"}, "POST", "/mcp", []string{"status 503", "Retry-After:[2]"}},
		{chaos.Script{Token: "t", Challenge: "Bearer realm=x"}, "POST", "/mcp", []string{"status 401", "realm=x"}},
		{chaos.Script{Redirect: "/new"}, "POST", "/mcp", []string{"status 307", "Location:[/new]"}},
		{chaos.Script{Redirect: "/new", Transport: chaos.StreamableOnly}, "POST", "/new", []string{"status 200"}},
		{chaos.Script{Transport: chaos.SSEOnly}, "POST", "/mcp", []string{"status 405"}},
		{chaos.Script{}, "POST", "/other", []string{"status 404"}},
		{chaos.Script{}, "GET", "/mcp", []string{"status 404", "unknown session"}},
		{chaos.Script{UnknownSession: 400}, "GET", "/mcp", []string{"status 400", "unknown session"}},
		{chaos.Script{RefuseGET: true}, "GET", "/mcp", []string{"status 405"}},
		{chaos.Script{Era: chaos.Modern}, "DELETE", "/mcp", []string{"status 405"}},
		{chaos.Script{FailStarts: 1}, "POST", "/mcp", []string{"no response"}},
	} {
		client := rawClient(t, c.script)
		client.header.Set("Mcp-Session-Id", "stale")
		contains(t, client.do(t.Context(), c.method, c.path, rpc("initialize", nil)).String(), c.want...)
	}
}

func TestTheAcceptedTokenFollowsTheScript(t *testing.T) {
	c := rawClient(t, chaos.Script{Era: chaos.Modern, Token: "old"})
	c.header.Set("Authorization", "Bearer old")
	c.header.Set("X-Tenant", "blue")
	equal(t, "before", c.call().status, 200)
	check(t, c.Set(chaos.Script{Token: "new"}))
	equal(t, "after", c.call().status, 401)
	equal(t, "posts", c.Ledger().Count(chaos.Entry{Method: "POST", Headers: "X-Tenant: blue\nAuthorization: Bearer old"}), 2)
	equal(t, "others", c.Ledger().Count(chaos.Entry{Headers: "X-Tenant: b"}), 0)
}

func TestModernRequestsAreValidated(t *testing.T) {
	c := rawClient(t, chaos.Script{Era: chaos.Modern, HeaderTools: true})
	c.header.Set("Mcp-Name", chaos.Mirror)
	contains(t, c.call().String(), "status 400", "-32020", "Mcp-Name")
	c.params["name"], c.params["arguments"] = chaos.Mirror, object{"count": 1}
	contains(t, c.do(t.Context(), "POST", "/mcp", rpc("tools/call", c.params)).String(), "status 400", "Mcp-Param-Count")
	c.header.Set("Mcp-Method", "nothing")
	contains(t, c.do(t.Context(), "POST", "/mcp", rpc("nothing", c.params)).String(), "status 404", "-32601")
}

func TestResumptionCanBeRefused(t *testing.T) {
	c := rawClient(t, chaos.Script{Era: chaos.Legacy})
	c.header.Set("Last-Event-ID", c.call("cut-unresumable 410").field(t, "id"))
	equal(t, "status", c.do(t.Context(), "GET", "/mcp", "").status, 410)
}

func TestTheGETStreamEndsOrIsCut(t *testing.T) {
	c := rawClient(t, chaos.Script{Era: chaos.Legacy})
	stream := c.do(t.Context(), "GET", "/mcp", "")
	c.call("list-changed", "end-get")
	contains(t, stream.String(), "list_changed", "error <nil>")
	stream = c.do(t.Context(), "GET", "/mcp", "")
	c.Kill()
	contains(t, stream.String(), "unexpected EOF")
}

func TestGETAndDELETECanHang(t *testing.T) {
	c := rawClient(t, chaos.Script{Era: chaos.Legacy, HangGET: true, HangDELETE: true})
	for _, method := range []string{"GET", "DELETE"} {
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			defer cancel()
			_, _ = c.Ledger().Wait(ctx, fault("hang-"+strings.ToLower(method)))
		}()
		equal(t, method, errors.Is(c.do(ctx, method, "/mcp", "").err, context.Canceled), true)
	}
}

func TestFaultsOfHTTPWithSSE(t *testing.T) {
	c := rawClient(t, chaos.Script{Transport: chaos.SSEOnly})
	stream := c.do(t.Context(), "GET", "/any", "")
	endpoint := stream.field(t, "data")
	post := func(step string) int {
		return c.do(t.Context(), "POST", endpoint, rpc("tools/call", object{"name": chaos.Act, "arguments": chaos.Args("c1", step)})).status
	}
	equal(t, "initialize", c.do(t.Context(), "POST", endpoint, rpc("initialize", nil)).status, 202)
	equal(t, "status", post("status 429"), 429)
	equal(t, "cut", post("cut-stream"), 202)
	contains(t, stream.String(), "serverInfo", "unexpected EOF")

	check(t, c.Set(chaos.Script{Endpoint: c.url + "/elsewhere"}))
	equal(t, "endpoint", c.do(t.Context(), "GET", "/sse", "").field(t, "data"), c.url+"/elsewhere")
}
