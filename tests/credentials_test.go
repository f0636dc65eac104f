package tests

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"
	"golang.org/x/oauth2"

	"github.com/mcpvisor/mcpvisor/auth"
	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// numberedTokens gives token-1, token-2 and so on.
type numberedTokens struct{ given atomic.Int64 }

func (n *numberedTokens) Token() (*oauth2.Token, error) {
	return &oauth2.Token{AccessToken: fmt.Sprint("token-", n.given.Add(1))}, nil
}

func TestHeadersComeFromTheirSourcesInOrder(t *testing.T) {
	t.Setenv("API_KEY", "first")
	tokens := new(numberedTokens)
	r := newSite(t, chaos.Script{Token: "explicit"}).start().supervise(t, transport.HTTP{
		Headers:     map[string]string{"x-key": "literal", "X-Other": "kept", "authorization": "Bearer explicit"},
		HeadersFrom: map[string]string{"X-Key": "API_KEY"},
		Auth:        auth.TokenSource(tokens),
	}, supervisor.Policy{})
	r.works("a")
	t.Setenv("API_KEY", "second")
	must(t, r.Restart(t.Context()))
	r.works("b")
	for i, want := range []string{"first", "second"} {
		sent := r.ledger.Find(chaos.Entry{Kind: chaos.HTTPRequest, RPC: "tools/call"})[i]
		equal(t, "X-Key", sent.Header("X-Key"), want)
		equal(t, "X-Other", sent.Header("X-Other"), "kept")
	}
	equal(t, "tokens taken", tokens.given.Load(), 0)
}

func TestRejectedTokenIsRenewedOnceForAllCalls(t *testing.T) {
	overAll(t, func(t *testing.T, script chaos.Script) {
		script.Token = "token-1"
		tokens := new(numberedTokens)
		r := newSite(t, script).start().supervise(t, transport.HTTP{Auth: auth.TokenSource(tokens)}, supervisor.Policy{MaxInFlight: 8, BreakerThreshold: 1}).ready()
		script.Token = "token-2"
		must(t, r.server.Set(script))
		var calls []<-chan reply
		for i := range 8 {
			calls = append(calls, r.start(t.Context(), chaos.Act, fmt.Sprint(i)))
		}
		for _, call := range calls {
			must(t, (<-call).err)
		}
		equal(t, "tokens taken", tokens.given.Load(), 2)

		script.Token = "none of them"
		must(t, r.server.Set(script))
		r.call(t.Context(), chaos.Act, "refused").failed(t, messages.NotSent, messages.ErrNeedsLogin)
		equal(t, "breaker", r.Status().Breaker, messages.BreakerClosed)
	})
}

func TestNeededLoginIsNoOutage(t *testing.T) {
	overAll(t, func(t *testing.T, script chaos.Script) {
		locked := script
		locked.Token = "unknown"
		r := overHTTP(t, locked, supervisor.Policy{BreakerThreshold: 1})
		for range 3 {
			r.call(t.Context(), chaos.Act, "a").failed(t, messages.NotSent, messages.ErrNeedsLogin)
		}
		equal(t, "failures", r.Status().Failures, 0)
		must(t, r.server.Set(script))
		r.ready().works("b")
	})
}

func TestNothingGoesToAnotherOrigin(t *testing.T) {
	var visits atomic.Int64
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { visits.Add(1) }))
	defer other.Close()
	followsAll := &http.Client{Transport: other.Client().Transport, CheckRedirect: func(*http.Request, []*http.Request) error { return nil }}
	for want, script := range map[string]chaos.Script{
		"redirect": {Redirect: other.URL},
		"endpoint": {Era: chaos.Legacy, Transport: chaos.SSEOnly, Endpoint: other.URL},
	} {
		h := transport.HTTP{Headers: map[string]string{"X-Key": "secret"}, Client: followsAll}
		got := newSite(t, script).start().supervise(t, h, supervisor.Policy{BreakerThreshold: 1}).call(t.Context(), chaos.Act, "a")
		got.failed(t, messages.NotSent)
		mentions(t, got.err, want, "origin")
	}
	equal(t, "visits", visits.Load(), 0)
	newSite(t, chaos.Script{Redirect: "/moved", Transport: chaos.StreamableOnly}).start().supervise(t, transport.HTTP{}, supervisor.Policy{}).works("within the origin")
}

func TestRemoteCredentialsStayOutOfAllThatIsShown(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, fmt.Sprint("bad ", r.Header.Get("Authorization"), " ", r.Header.Get("X-Key"), " ", r.URL.RawQuery), http.StatusInternalServerError)
	}))
	var seen transcript
	sup := newSupervisor(t, supervisor.Options{Logger: zerolog.New(&seen)})
	h := transport.HTTP{URL: echo.URL + "/in-the-path?key=in-the-query", Headers: map[string]string{"X-Key": "in-a-header"}, Auth: auth.TokenSource(new(numberedTokens))}
	r := add(t, sup, supervisor.Server{Name: "echo", Transport: h, Policy: supervisor.Policy{BreakerThreshold: 1}}, chaos.NewMemory(chaos.Script{}).Server)
	fmt.Fprintf(&seen, "%v %+v %#v\n", r.call(t.Context(), chaos.Act, "a").err, h, h)
	echo.Close()
	fmt.Fprintln(&seen, r.Restart(t.Context()))
	must(t, sup.Close(t.Context()))
	seen.has(t, false, "in-the-path", "in-the-query", "in-a-header", "token-1")
	seen.has(t, true, "bad Bearer *** *** key=***", "cannot reach")
}

func TestBadRemoteIsRefusedByNameWithoutItsValue(t *testing.T) {
	const local = "http://127.0.0.1:1"
	sup := newSupervisor(t, supervisor.Options{})
	for want, h := range map[string]transport.HTTP{
		"URL is empty":         {},
		"URL cannot be parsed": {URL: "http://hunter2:%zz@"},
		"URL does not begin":   {URL: "ws://127.0.0.1:1/hunter2"},
		"URL has no host":      {URL: "https:///hunter2"},
		"set AllowHTTP":        {URL: "http://mcp.invalid/hunter2"},
		"Mode is":              {URL: local, Mode: "websocket"},
		`Headers["X-Key"]`:     {URL: local, Headers: map[string]string{"X-Key": "hunter2\r\nX: y"}},
		`begins "X-Key"`:       {URL: local, Headers: map[string]string{"X-Key: hunter2": ""}},
		"given twice":          {URL: local, Headers: map[string]string{"X-Key": "hunter2", "x-key": ""}},
		`"NO_SUCH_VARIABLE"`:   {URL: local, HeadersFrom: map[string]string{"X-Key": "NO_SUCH_VARIABLE"}},
		"CAFile":               {URL: local, CAFile: "no-such-file"},
	} {
		_, err := sup.Add(supervisor.Server{Name: "x", Transport: h})
		mentions(t, err, want)
		var seen transcript
		fmt.Fprint(&seen, err)
		seen.has(t, false, "hunter2")
	}
}

// net/http reads the proxy variables once, so this runs in a process of its own.
func TestProxyComesFromTheEnvironment(t *testing.T) {
	if os.Getenv("BEHIND_A_PROXY") == "" {
		target, _ := url.Parse(newSite(t, chaos.Script{}).start().web.URL)
		proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }})
		defer proxy.Close()
		defer http.DefaultClient.CloseIdleConnections()
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = []string{"BEHIND_A_PROXY=1", "HTTP_PROXY=" + proxy.URL, "GORACE=atexit_sleep_ms=0"}
		if out, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	h := transport.HTTP{URL: "http://mcp.invalid/mcp", AllowHTTP: true}
	r := add(t, newSupervisor(t, supervisor.Options{}), supervisor.Server{Name: "chaos", Transport: h}, chaos.NewMemory(chaos.Script{}).Server)
	r.call(t.Context(), chaos.Act, "a").is(t, "done a")
}
