package gateway_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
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

func TestUnknownMethodInASessionGetsAJSONRPCError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, gateway.Options{}, chaos.Script{})
		id := r.gets(http.StatusOK, initialize)
		status, _, text := r.post(`{"jsonrpc":"2.0","id":7,"method":"tasks/list"}`, "Mcp-Session-Id", id)
		equal(t, "the answer", fmt.Sprint(status, " ", text), `200 {"jsonrpc":"2.0","id":7,"error":{"code":-32601,"message":"method not found: \"tasks/list\""}}`)
		r.gets(http.StatusAccepted, `{"jsonrpc":"2.0","method":"notifications/new"}`, "Mcp-Session-Id", id)
		r.gets(http.StatusBadRequest, ping, "Mcp-Session-Id", id, "Mcp-Protocol-Version", "1999-01-01")
		_, _, text = r.post(initialize, "Mcp-Session-Id", id)
		says(t, text, `"code":-32600`)
		r.gets(http.StatusOK, ping, "Mcp-Session-Id", id)
	})
}

func TestTenantCannotFillASharedQueueWithABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, gateway.Options{Authenticate: byToken}, chaos.Script{})
		id := r.gets(http.StatusOK, initialize, "Authorization", "Bearer ann-1")
		var calls []string
		for i := range 300 {
			calls = append(calls, callLine(i, "sleep 1s"))
		}
		_, _, text := r.post("["+strings.Join(calls, ",")+"]", "Mcp-Session-Id", id, "Authorization", "Bearer ann-1")
		equal(t, "refusals", strings.Count(text, "did not run: a tenant may have 256"), 300-256)
		equal(t, "results", strings.Count(text, "done "), 256)
	})
}

func TestTenantWithASlashCannotPassForAnothersClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		newRig(t, gateway.Options{Authenticate: byToken}, chaos.Script{}).gets(http.StatusInternalServerError, initialize, "Authorization", "Bearer ann/x-1")
	})
}

func TestRevokedTokensStreamsEnd(t *testing.T) {
	for _, era := range []chaos.Era{chaos.Legacy, chaos.Modern} {
		synctest.Test(t, func(t *testing.T) {
			var revoked atomic.Bool
			r := newRig(t, gateway.Options{Authenticate: func(ctx context.Context, token string) (string, error) {
				if token == "ann-1" && revoked.Load() {
					return "", errors.New("revoked")
				}
				return byToken(ctx, token)
			}}, fullScript(era))
			w := way{client: era, overHTTP: true}
			ann, bob := r.connect(w, "ann-1", mcp.ClientOptions{}), r.connect(w, "bob-1", mcp.ClientOptions{})
			revoked.Store(true)
			pass(10 * time.Second)
			bob.call(act, "a", "add-tool new")
			bob.heard("tools")
			ann.heard()
		})
	}
}

func TestClientThatDiesWhileAskedFreesTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, gateway.Options{}, chaos.Script{})
		id := r.gets(http.StatusOK, strings.Replace(initialize, `"capabilities":{}`, `"capabilities":{"elicitation":{}}`, 1))
		conn, err := r.http.DialContext(t.Context(), "", "")
		must(t, err)
		body := callLine(3, "ask")
		fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\nContent-Type: application/json\r\nMcp-Session-Id: %s\r\nContent-Length: %d\r\n\r\n%s", id, len(body), body)
		seen := make([]byte, 4096)
		_, err = conn.Read(seen)
		must(t, err)
		says(t, string(seen), "elicitation/create")
		must(t, conn.Close())
		pass(10 * time.Second)
		equal(t, "calls in flight", r.sup.Session("s").Status().InFlight, 0)
	})
}

func TestTenantCanHaveOnlySoManyBodiesOnTheirWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, gateway.Options{Authenticate: byToken}, chaos.Script{})
		var conn net.Conn
		for range 513 {
			var err error
			conn, err = r.http.DialContext(t.Context(), "", "")
			must(t, err)
			defer conn.Close()
			fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer ann-1\r\nContent-Length: 1000\r\n\r\n")
			synctest.Wait()
		}
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(t, err)
		defer response.Body.Close()
		equal(t, "the last one's status", response.StatusCode, http.StatusTooManyRequests)
		r.gets(http.StatusOK, initialize, "Authorization", "Bearer bob-1")
	})
}
