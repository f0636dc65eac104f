//go:build unix

package main

import (
	"bufio"
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
)

func TestChaosOverHTTPKeepsItsPortAndLedgerAcrossACrash(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	// Each era has a process of its own, and the second carries on with the first's ledger.
	for era, version := range map[string]string{"legacy": "2025-11-25", "modern": "2026-07-28"} {
		server := exec.CommandContext(ctx, "mcpvisor", "chaos", "serve", "crash-after-effect", "--dir", dir, "--era", era, "--listen", "localhost:0")
		server.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
		stdout, err := server.StdoutPipe()
		must(err)
		must(server.Start())
		url, err := bufio.NewReader(stdout).ReadString('\n')
		must(err)

		for _, answered := range []bool{false, true} {
			transport := &mcp.StreamableClientTransport{Endpoint: strings.TrimSpace(url)}
			session, err := mcp.NewClient(&mcp.Implementation{Name: "host"}, nil).Connect(ctx, transport, nil)
			must(err)
			if got := session.InitializeResult().ProtocolVersion; got != version {
				t.Errorf("--era %s speaks %s", era, got)
			}
			if _, err := session.CallTool(ctx, &mcp.CallToolParams{Name: chaos.Act, Arguments: chaos.Args(era)}); (err == nil) != answered {
				t.Errorf("%s: got error %v, want an answer: %t", era, err, answered)
			}
			session.Close()
		}
		must(server.Process.Signal(os.Interrupt))
		must(server.Wait())
	}

	ledger, err := chaos.OpenLedger(dir)
	must(err)
	for incarnation := 1; incarnation <= 4; incarnation++ {
		if ledger.Count(chaos.Entry{Kind: chaos.Run, Incarnation: incarnation}) != 1 {
			t.Fatalf("incarnation %d did not run one call: %v", incarnation, ledger.Find(chaos.Entry{}))
		}
	}
}

// These two open no socket.

func TestChaosListensOnlyOnLoopback(t *testing.T) {
	for listen, want := range map[string]bool{
		"127.0.0.1:0": true, "localhost:8123": true, "[::1]:8123": true,
		"": false, ":8123": false, "0.0.0.0:8123": false, "[::]:8123": false, "host.invalid:8123": false,
		"127.0.0.1": false, "127.0.0.1:65536": false,
	} {
		if _, err := chaosAddress(listen); (err == nil) != want {
			t.Errorf("%q gave error %v, want it accepted: %t", listen, err, want)
		}
	}
}

func TestChaosAnswersOnlyToALoopbackName(t *testing.T) {
	handler := onlyAsLoopback(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for host, want := range map[string]int{"localhost:1": 200, "127.0.0.1": 200, "[::1]:1": 200, "host.invalid:1": 403} {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, &http.Request{Host: host})
		if response.Code != want {
			t.Errorf("%s got status %d, want %d", host, response.Code, want)
		}
	}
}
