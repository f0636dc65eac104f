//go:build interop && unix

// Package interop tests mcpvisor's public API against real servers that others
// wrote. Run it with `make interop`, which installs them and confines the tests
// to a network namespace that has only loopback.
//
// A [server] says how to reach one, and a [rig] is one under a supervisor. Tests
// run one at a time, so every descendant of the test process belongs to the
// current rig.
package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/mcpvisor/mcpvisor/transport"
)

const (
	legacy = "2025-11-25"
	modern = "2026-07-28"

	// npmDir is under testdata so that Go's ./... stays out of node_modules.
	npmDir = "testdata/npm"
	// cacheDir holds the other servers, which ./run puts there.
	cacheDir = "../../.cache/interop"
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
	// remote says that the transport is a [transport.Managed] whose process the
	// test runs, and of which the supervisor gets only the URL.
	remote bool
	// plain is a call that any working session answers.
	plain exchange
	jobs  jobs
}

// An exchange is a tool call, and part of the text that answers it.
type exchange struct {
	tool string
	args object
	want string
}

type object = map[string]any

var echo = exchange{"echo", object{"message": "héllo\n世界"}, "Echo: héllo\n世界"}

// everyTransport holds each server that can ask and report progress, once for each way to reach it.
var everyTransport = slices.Concat(
	everything[:1], everythingOverHTTP,
	[]server{python}, pythonOverHTTP,
	[]server{conformance}, conformanceOverHTTP,
)

// everything is the npm reference server.
var everything = npmServer("server-everything", echo, everythingJobs)

// filesystem is the npm file server, confined to dir.
func filesystem(dir string) []server {
	return npmServer("server-filesystem", exchange{"list_allowed_directories", nil, dir}, nil, dir)
}

// conformance is go-sdk's conformance server, at the version in go.mod.
var conformance = server{
	name:     "go-sdk",
	protocol: modern,
	plain:    exchange{"test_simple_text", nil, "a simple text response"},
	jobs:     conformanceJobs,
	transport: func(t *testing.T) transport.Transport {
		return transport.Stdio{Command: cached(t, "everything-server")}
	},
}

// python is a server of our own on the official Python package.
var python = server{
	name:     "python",
	protocol: legacy,
	plain:    echo,
	jobs:     pythonJobs,
	transport: func(t *testing.T) transport.Transport {
		return transport.Stdio{Command: cached(t, "python/bin/python"), Args: []string{"-I", "testdata/python/server.py"}}
	},
}

func cached(t *testing.T, program string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join(cacheDir, program))
	must(t, err)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%s is not installed: run `make interop` (%v)", program, err)
	}
	return path
}

// npmServer returns an installed package run directly, and run through npx.
func npmServer(name string, plain exchange, jobs jobs, args ...string) []server {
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
		{name: name, protocol: legacy, plain: plain, jobs: jobs, transport: direct},
		{name: "npx " + name, protocol: legacy, plain: plain, jobs: jobs, transport: npx, launched: true},
	}
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
