package main_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
)

// A launch says how to run serve before one chaos server.
type launch struct {
	overHTTP bool
	era      chaos.Era // the client's
	script   chaos.Script
	flags    []string
	// These come before serve's own command, and before the server's.
	wrapper, serverWrapper []string
}

// A served is that program, with a client.
type served struct {
	launch
	t      *testing.T
	ctx    context.Context // bounds the test's waits
	cmd    *exec.Cmd
	exited chan struct{}
	stderr string // a file
	server *chaos.Process
	client *mcp.ClientSession
}

func (l launch) start(t *testing.T) *served {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	s := &served{launch: l, t: t, ctx: ctx, exited: make(chan struct{}), stderr: filepath.Join(t.TempDir(), "stderr")}
	var err error
	s.server, err = chaos.NewProcess(t.TempDir(), l.script)
	s.must(err)
	stderr, err := os.Create(s.stderr)
	s.must(err)
	defer stderr.Close()
	stdin, toStdin, err := os.Pipe()
	s.must(err)
	defer stdin.Close()
	fromStdout, stdout, err := os.Pipe()
	s.must(err)
	defer stdout.Close()

	name, args := s.server.Command()
	words := slices.Concat(l.wrapper, []string{"mcpvisor", "serve", "--server", "s", "--admin", "127.0.0.1:0"}, l.flags)
	if l.overHTTP {
		words = append(words, "--listen", "127.0.0.1:0")
	}
	words = slices.Concat(words, []string{"--"}, l.serverWrapper, []string{name}, args)
	s.cmd = exec.CommandContext(ctx, words[0], words[1:]...)
	s.cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "GORACE=atexit_sleep_ms=0"}
	s.cmd.Stdin, s.cmd.Stdout, s.cmd.Stderr = stdin, stdout, stderr
	s.must(s.cmd.Start())
	go func() {
		defer close(s.exited)
		_ = s.cmd.Wait()
	}()
	t.Cleanup(func() {
		<-s.exited
		_, _ = toStdin.Close(), fromStdout.Close()
		if t.Failed() {
			t.Logf("stderr:\n%s", s.read(s.stderr))
		}
	})

	s.said("s is ready")
	var transport mcp.Transport = &mcp.IOTransport{Reader: fromStdout, Writer: toStdin}
	if l.overHTTP {
		transport = s.httpTransport()
	}
	s.client, err = s.connect(transport)
	s.must(err)
	t.Cleanup(func() { _ = s.client.Close() })
	return s
}

func (s *served) httpTransport() mcp.Transport {
	return &mcp.StreamableClientTransport{Endpoint: s.said(`serving MCP at (\S+)`)}
}

func (s *served) connect(transport mcp.Transport) (*mcp.ClientSession, error) {
	version := map[chaos.Era]string{chaos.Legacy: "2025-11-25", chaos.Modern: "2026-07-28"}[cmp.Or(s.era, chaos.Modern)]
	client, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(s.ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: version})
	if err == nil && client.InitializeResult().ProtocolVersion != version {
		s.t.Fatalf("the client speaks %s, want %s", client.InitializeResult().ProtocolVersion, version)
	}
	return client, err
}

func (s *served) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *served) read(path string) []byte {
	content, err := os.ReadFile(path)
	s.must(err)
	return content
}

// until polls for what another process gives no event for.
func (s *served) until(what string, holds func() bool) {
	s.t.Helper()
	for !holds() {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-s.ctx.Done():
			s.t.Fatalf("waited in vain until %s", what)
		}
	}
}

// said waits for a line on stderr, and returns the pattern's last group.
func (s *served) said(pattern string) string {
	s.t.Helper()
	var match [][]byte
	s.until("stderr matches "+pattern, func() bool {
		all := s.read(s.stderr)
		match = regexp.MustCompile(pattern).FindSubmatch(all[:bytes.LastIndexByte(all, '\n')+1])
		return match != nil
	})
	return string(match[len(match)-1])
}

// probe returns the status of a path on the admin port.
func (s *served) probe(path string) int {
	s.t.Helper()
	response, err := http.Get(s.said(`serving status at (http://[0-9.:]+)`) + path)
	s.must(err)
	defer response.Body.Close()
	return response.StatusCode
}

// call returns the text of a result.
func (s *served) call(tool, id string, steps ...string) string {
	result, err := s.client.CallTool(s.ctx, &mcp.CallToolParams{Name: tool, Arguments: chaos.Args(id, steps...)})
	if err != nil {
		return "error: " + err.Error()
	}
	return result.Content[0].(*mcp.TextContent).Text
}

// hold makes a call that stays with the server until that is healed.
func (s *served) hold() <-chan string {
	frozen := s.script
	frozen.Frozen = true
	s.must(s.server.Set(frozen))
	reply := make(chan string, 1)
	go func() { reply <- s.call(chaos.Act, "held") }()
	_, err := s.server.Ledger().Wait(s.ctx, chaos.Entry{Kind: chaos.Request, ID: "held"})
	s.must(err)
	return reply
}

// awaitRefusal returns once the gateway takes no more work.
func (s *served) awaitRefusal() {
	s.t.Helper()
	s.until("new work is refused", func() bool {
		if !s.overHTTP {
			return strings.Contains(s.call("no-such-tool", "late"), "was not sent, so it did not run: the gateway is shutting down")
		}
		another, err := s.connect(s.httpTransport())
		if err == nil {
			s.must(another.Close())
		}
		return err != nil
	})
}

func (s *served) wantExit(want int) {
	s.t.Helper()
	<-s.exited
	if got := s.cmd.ProcessState; got.ExitCode() != want {
		s.t.Fatalf("it ended with %v, want exit status %d", got, want)
	}
}

// wantNothingLeft looks for the server's process, and for the child that it must have had.
func (s *served) wantNothingLeft() {
	s.t.Helper()
	child, err := s.server.Ledger().Wait(s.ctx, chaos.Entry{Kind: chaos.Child})
	s.must(err)
	for _, pid := range []int{child.PID, child.ChildPID} {
		if state, _ := stateOf(pid); state != "" && state != "Z" { // an orphan is the system's to reap
			s.t.Errorf("process %d is left", pid)
		}
	}
}

// stateOf returns a process's state and parent, or nothing if it has gone.
func stateOf(pid int) (state string, parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, _ = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent)
	return state, parent
}
