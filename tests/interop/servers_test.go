//go:build interop && unix

// Package interop tests mcpvisor's public API against real servers that others
// wrote. Run it with `make interop`, which installs them.
//
// A [server] says how to reach one, and a [rig] is one under a supervisor. Tests
// run one at a time, so every descendant of the test process belongs to the
// current rig.
package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/mcpvisor/mcpvisor/transport"
)

const (
	legacy = "2025-11-25"
	modern = "2026-07-28"

	// npmDir is under testdata so that Go's ./... stays out of node_modules.
	npmDir = "testdata/npm"
)

// A server is a real server, and one way to run it.
type server struct {
	name     string
	protocol string
	// transport provides whatever the server needs until the test ends, and fails
	// the test if it is not installed.
	transport func(*testing.T) transport.Transport
	// launched says that the supervisor starts a launcher, which starts the server.
	launched bool
	// plain is a call that any working session answers.
	plain exchange
}

// An exchange is a tool call, and part of the text that answers it.
type exchange struct {
	tool string
	args object
	want string
}

type object = map[string]any

// everything is the npm reference server.
var everything = npmServer("server-everything", exchange{"echo", object{"message": "héllo\n世界"}, "Echo: héllo\n世界"})

// filesystem is the npm file server, confined to dir.
func filesystem(dir string) []server {
	return npmServer("server-filesystem", exchange{"list_allowed_directories", nil, dir}, dir)
}

// conformance is go-sdk's conformance server, at the version in go.mod.
var conformance = server{
	name:     "go-sdk",
	protocol: modern,
	plain:    exchange{"test_simple_text", nil, "a simple text response"},
	transport: func(t *testing.T) transport.Transport {
		// A binary that is up to date is not linked again.
		binary := filepath.Join(buildDir, "everything-server")
		build := exec.Command("go", "build", "-o", binary, "github.com/modelcontextprotocol/go-sdk/conformance/everything-server")
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("building go-sdk's conformance server: %v\n%s", err, out)
		}
		return transport.Stdio{Command: binary}
	},
}

// npmServer returns an installed package run directly, and run through npx.
func npmServer(name string, plain exchange, args ...string) []server {
	bin := "node_modules/.bin/mcp-" + name
	installed := func(t *testing.T, program string) {
		if _, err := exec.LookPath(program); err != nil {
			t.Fatalf("%v: install Node.js and npm, then run `make interop`", err)
		}
		if _, err := os.Stat(filepath.Join(npmDir, bin)); err != nil {
			t.Fatalf("%s is not installed: run `make interop` (%v)", name, err)
		}
	}
	direct := func(t *testing.T) transport.Transport {
		installed(t, "node")
		return transport.Stdio{Command: bin, Args: args, Dir: npmDir}
	}
	npx := func(t *testing.T) transport.Transport {
		installed(t, "npx")
		return transport.Stdio{
			Command: "npx",
			Args:    append([]string{"--offline", "--no", "--", "@modelcontextprotocol/" + name}, args...),
			Dir:     npmDir,
			Env:     map[string]string{"npm_config_cache": t.TempDir(), "npm_config_update_notifier": "false"},
		}
	}
	return []server{
		{name: name, protocol: legacy, plain: plain, transport: direct},
		{name: "npx " + name, protocol: legacy, plain: plain, transport: npx, launched: true},
	}
}

// buildDir holds the servers that are built from source.
var buildDir string

func TestMain(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "mcpvisor-interop-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		os.RemoveAll(buildDir)
		os.Exit(code)
	}))
}
