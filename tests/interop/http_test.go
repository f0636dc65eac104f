//go:build interop && unix

package interop

import (
	"bytes"
	"context"
	"net"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/mcpvisor/mcpvisor/transport"
)

// No transport here names its mode, so each is detected.
var (
	everythingOverHTTP = slices.Concat(
		overHTTP(everything[0], "Streamable", "/mcp", func(p *transport.Stdio, port string) {
			p.Args, p.Env = []string{"streamableHttp"}, map[string]string{"PORT": port}
		}),
		overHTTP(everything[0], "SSE", "/sse", func(p *transport.Stdio, port string) {
			p.Args, p.Env = []string{"sse"}, map[string]string{"PORT": port}
		}),
	)
	pythonOverHTTP = overHTTP(python, "Streamable", "/mcp", func(p *transport.Stdio, port string) {
		p.Args = append(p.Args, port)
	})
	conformanceOverHTTP = overHTTP(conformance, "Streamable", "/", func(p *transport.Stdio, port string) {
		p.Args = []string{"-http", "127.0.0.1:" + port}
	})
)

// overHTTP returns a stdio server as a remote one and as a managed one. listen
// changes its command to one that serves path on a port.
func overHTTP(stdio server, mode, path string, listen func(p *transport.Stdio, port string)) []server {
	managed := stdio
	managed.name = stdio.name + " " + mode + " managed"
	managed.transport = func(t *testing.T) transport.Transport {
		requireOnlyLoopback(t)
		process, port := stdio.transport(t).(transport.Stdio), nextPort()
		listen(&process, port)
		return transport.Managed{Process: process, HTTP: transport.HTTP{URL: "http://127.0.0.1:" + port + path}}
	}
	remote := managed
	remote.name, remote.remote = stdio.name+" "+mode+" remote", true
	return []server{remote, managed}
}

// requireOnlyLoopback keeps a server that listens on all interfaces off every
// network. It lets pass the dormant tunnels that some kernels put in each namespace.
func requireOnlyLoopback(t *testing.T) {
	t.Helper()
	interfaces, err := net.Interfaces()
	must(t, err)
	for _, i := range interfaces {
		if i.Flags&net.FlagLoopback == 0 && (i.Flags&net.FlagUp != 0 || len(i.HardwareAddr) > 0) {
			t.Fatalf("refusing to start an HTTP server beside interface %s: run `make interop`, which makes a network namespace with only loopback", i.Name)
		}
	}
}

// lastPort is below the ephemeral range, so that no client's socket takes a
// server's port while that server is down.
var lastPort = 20000

func nextPort() string {
	lastPort++
	return strconv.Itoa(lastPort)
}

// A remote runs a server's process on the test's behalf. The supervisor knows only its URL.
type remote struct {
	transport.Managed
	t       *testing.T
	command *exec.Cmd
	output  bytes.Buffer // of all its processes; read it only while none runs
}

// start returns once the server listens.
func (m *remote) start(ctx context.Context) {
	m.t.Helper()
	command := exec.Command(m.Process.Command, m.Process.Args...)
	command.Dir, command.Stdout, command.Stderr = m.Process.Dir, &m.output, &m.output
	command.Env = []string{"PATH=" + os.Getenv("PATH")}
	for name, value := range m.Process.Env {
		command.Env = append(command.Env, name+"="+value)
	}
	must(m.t, command.Start())
	m.command = command

	address, err := url.Parse(m.HTTP.URL)
	must(m.t, err)
	for tick := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-tick {
		if conn, err := net.Dial("tcp", address.Host); err == nil {
			must(m.t, conn.Close())
			return
		}
	}
	m.t.Fatalf("nothing ever listened at %s", address.Host)
}

// kill sends SIGKILL and reaps the process, which must not have ended in any other way.
func (m *remote) kill() {
	m.t.Helper()
	if m.command == nil {
		return
	}
	_ = m.command.Process.Kill()
	if err := m.command.Wait(); err == nil || err.Error() != "signal: killed" {
		m.t.Errorf("the remote server had ended by itself: %v", err)
	}
	m.command = nil
}
