package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A gateway is a process that serves HTTP.
type gateway struct {
	cmd *exec.Cmd
	url string
}

// listen starts the command that is made for a port, and returns once it listens.
func (b *bench) listen(ctx context.Context, command func(port string) []string) (*gateway, error) {
	b.lastPort++
	port := strconv.Itoa(b.lastPort)
	args := command(port)
	var output strings.Builder
	g := &gateway{exec.Command(args[0], args[1:]...), "http://127.0.0.1:" + port + "/mcp"}
	g.cmd.Stderr = &output
	// supergateway exits when its stdin ends.
	if _, err := g.cmd.StdinPipe(); err != nil {
		return nil, err
	} else if err := g.cmd.Start(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for tick := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-tick {
		if conn, err := net.Dial("tcp", "127.0.0.1:"+port); err == nil {
			return g, conn.Close()
		}
	}
	g.stop()
	return nil, fmt.Errorf("%s did not listen: %s", g.cmd, output.String())
}

func (g *gateway) stop() {
	_ = g.cmd.Process.Signal(syscall.SIGTERM)
	defer time.AfterFunc(30*time.Second, func() { _ = g.cmd.Process.Kill() }).Stop()
	_ = g.cmd.Wait()
}

// serveCommand is mcpvisor before the server. supergateway passes on any number of calls at once, so it may too.
func (b *bench) serveCommand(era string, flags ...string) []string {
	command := []string{b.mcpvisor, "serve", "--server", "bench", "--max-in-flight", strconv.Itoa(manyCallers)}
	return append(append(command, flags...), "--", b.self, "server", era)
}

func (b *bench) startMcpvisor(ctx context.Context, era string, flags ...string) (*gateway, error) {
	return b.listen(ctx, func(port string) []string {
		return b.serveCommand(era, append(flags, "--listen", "127.0.0.1:"+port)...)
	})
}

// startSupergateway starts it at its fastest: it keeps a legacy client's server running, and logs nothing.
func (b *bench) startSupergateway(ctx context.Context, era string) (*gateway, error) {
	server := fmt.Sprintf("exec '%s' server %s", strings.ReplaceAll(b.self, "'", `'\''`), era)
	return b.listen(ctx, func(port string) []string {
		return []string{"node", b.supergateway + "/dist/index.js", "--stdio", server,
			"--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none", "--port", port}
	})
}

// transport returns a client's own pool of connections, which has one for each caller.
func (g *gateway) transport(token string) mcp.Transport {
	pool := &http.Transport{MaxIdleConnsPerHost: 2 * manyCallers}
	return &mcp.StreamableClientTransport{Endpoint: g.url, HTTPClient: &http.Client{Transport: bearer{token, pool}}}
}

type bearer struct {
	token string
	next  http.RoundTripper
}

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	if b.token != "" {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+b.token)
	}
	return b.next.RoundTrip(r)
}

func connect(ctx context.Context, transport mcp.Transport, era string) (*mcp.ClientSession, error) {
	client := mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil)
	session, err := client.Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: era})
	if err != nil {
		return nil, err
	}
	if got := session.InitializeResult().ProtocolVersion; got != era {
		_ = session.Close()
		return nil, fmt.Errorf("the session speaks %s, not %s", got, era)
	}
	return session, nil
}

// echo makes a call, and checks that the result is that call's.
func echo(ctx context.Context, session *mcp.ClientSession, n int64) error {
	text := "call " + strconv.FormatInt(n, 10)
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "echo", Arguments: map[string]string{"text": text}})
	if err != nil {
		return err
	}
	if len(result.Content) == 1 {
		if got, ok := result.Content[0].(*mcp.TextContent); ok && got.Text == text {
			return nil
		}
	}
	return fmt.Errorf("%q was answered with %+v", text, result)
}

// cpuTime returns the time that a process's threads have run, without its children's.
func cpuTime(pid int) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, path := range threads {
		text, _ := os.ReadFile(path)
		var ran time.Duration
		_, _ = fmt.Sscan(string(text), &ran)
		total += ran
	}
	return total
}
