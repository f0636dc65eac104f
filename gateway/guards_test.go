package gateway_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/gateway"
)

const (
	initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"raw","version":"1"}}}`
	ping       = `{"jsonrpc":"2.0","id":2,"method":"ping"}`
)

func (r *rig) gets(want int, body string, headers ...string) (session string) {
	r.t.Helper()
	status, header, text := r.post(body, headers...)
	equal(r.t, fmt.Sprintf("the status for %q (%s)", headers, text), status, want)
	return header.Get("Mcp-Session-Id")
}

func TestOtherSitesAndMachinesAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, gateway.Options{Hosts: []string{"mcp.example"}, Origins: []string{"https://app.example"}}, chaos.Script{})
		for _, headers := range [][]string{{"Host", "evil.example"}, {"Host", "evil.example", "Origin", "http://evil.example"}, {"Origin", "http://localhost:3000"}, {"Origin", "null"}} {
			r.gets(http.StatusForbidden, initialize, headers...)
		}
		for _, headers := range [][]string{{"Host", "[::1]:80"}, {"Host", "MCP.example:443"}, {"Origin", "http://localhost"}, {"Origin", "https://app.example"}} {
			r.gets(http.StatusOK, initialize, headers...)
		}
		remote, w := httptest.NewRequest(http.MethodPost, "http://localhost/mcp", strings.NewReader(initialize)), httptest.NewRecorder()
		r.ServeHTTP(w, remote)
		equal(t, "the status for "+remote.RemoteAddr, w.Code, http.StatusForbidden)
	})
}

func TestSessionIsItsTenantsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, gateway.Options{Authenticate: byToken}, chaos.Script{})
		r.gets(http.StatusUnauthorized, initialize)
		r.gets(http.StatusUnauthorized, initialize, "Authorization", "Bearer wrong")
		id := r.gets(http.StatusOK, initialize, "Authorization", "Bearer ann-1")
		r.gets(http.StatusUnauthorized, ping, "Mcp-Session-Id", id)
		r.gets(http.StatusNotFound, ping, "Mcp-Session-Id", id, "Authorization", "Bearer bob-1")
		r.gets(http.StatusOK, ping, "Mcp-Session-Id", id, "Authorization", "bearer ann-2")
		pass(31 * time.Minute)
		r.gets(http.StatusNotFound, ping, "Mcp-Session-Id", id, "Authorization", "Bearer ann-1")
	})
}

func TestLimitsHoldEachTenantApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, gateway.Options{Authenticate: byToken, MaxClients: 10, RequestsPerSecond: 5, MaxMessageBytes: 1024}, chaos.Script{})
		ann, bob := []string{"Authorization", "Bearer ann-1"}, []string{"Authorization", "Bearer bob-1"}
		first := r.gets(http.StatusOK, initialize, ann...)
		for range 9 {
			r.gets(http.StatusOK, initialize, ann...)
		}
		r.gets(http.StatusTooManyRequests, initialize, ann...)
		r.gets(http.StatusOK, initialize, bob...)
		r.gets(http.StatusRequestEntityTooLarge, initialize+strings.Repeat(" ", 1024), bob...)
		pass(2 * time.Second)
		r.gets(http.StatusNotFound, ping, append(ann, "Mcp-Session-Id", first)...)
		r.connect(way{client: chaos.Legacy, overHTTP: true}, "ann-1", mcp.ClientOptions{})
		r.gets(http.StatusTooManyRequests, initialize, ann...)
	})
}

func TestBadLineIsAnsweredAndTheStreamGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, gateway.Options{MaxMessageBytes: 1024}, chaos.Script{})
		ours, theirs := net.Pipe()
		served, replies := make(chan error), bufio.NewScanner(ours)
		go func() { served <- r.Serve(theirs, theirs) }()
		for line, want := range map[string]string{
			"hello":                 `"id":null,"error":{"code":-32700`,
			`{"id":"x","method":7}`: `"id":"x","error":{"code":-32700`,
			`{"jsonrpc":"2.0","id":9,"method":"ping","params":{"a":"` + strings.Repeat("a", 1<<20) + `"}}`: `"id":9,"error":{"code":-32600`,
			"\r\n" + ping + "\r": `"id":2,"result"`,
		} {
			go fmt.Fprintln(ours, line)
			replies.Scan()
			says(t, replies.Text(), want)
			synctest.Wait()
		}
		must(t, ours.Close())
		must(t, <-served)
	})
}

func TestClientThatDoesNotReadHoldsUpNobodyAndIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, gateway.Options{}, chaos.Script{})
		body := `{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"mcp__s__act","arguments":{"id":"deaf","do":["big 1MiB"]}}}`
		id := r.gets(http.StatusOK, initialize)
		conn, err := r.http.DialContext(t.Context(), "", "")
		must(t, err)
		defer conn.Close()
		fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\nContent-Type: application/json\r\nMcp-Session-Id: %s\r\nContent-Length: %d\r\n\r\n%s", id, len(body), body)
		equal(t, "another's call", r.connect(way{client: chaos.Legacy}, "", mcp.ClientOptions{}).call(act, "a"), "done a")
		equal(t, "its own runs", r.ledger("s").Runs("deaf"), 1)
		pass(31 * time.Minute)
		r.gets(http.StatusNotFound, ping, "Mcp-Session-Id", id)
	})
}
