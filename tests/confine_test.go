//go:build unix

package tests

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

func TestConfinement(t *testing.T) {
	base, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	root, outside := filepath.Join(base, "root"), filepath.Join(base, "root-sibling")
	must(t, errors.Join(os.Mkdir(root, 0o700), os.MkdirAll(outside+"/deep", 0o700),
		os.Symlink(outside+"/deep", root+"/exit"), os.Symlink("/bin/sh", root+"/sh"), os.Symlink(root, root+"/self")))
	call := func(change func(*transport.Stdio)) reply {
		p, stdio := newProcess(t, chaos.Script{})
		stdio.Confine = transport.Confinement{Roots: []string{root, filepath.Dir(stdio.Command)}, DataDir: root + "/data/chaos"}
		change(&stdio)
		server := supervisor.Server{Name: "chaos", Transport: stdio, Policy: supervisor.Policy{BreakerThreshold: 1}}
		return add(t, newSupervisor(t, supervisor.Options{}), server, p.Server).call(t.Context(), chaos.Act, "a", "cwd", "env MCP_DATA_DIR")
	}

	call(func(*transport.Stdio) {}).is(t, "done a\n"+root+"/data/chaos\nMCP_DATA_DIR="+root+"/data/chaos")
	info, err := os.Stat(root + "/data/chaos")
	must(t, err)
	equal(t, "the data directory's mode", info.Mode().Perm(), 0o700)

	for _, escape := range []func(*transport.Stdio){
		func(s *transport.Stdio) { s.Command = "sh" },
		func(s *transport.Stdio) { s.Command = root + "/sh" },
		func(s *transport.Stdio) { s.Dir = outside },
		func(s *transport.Stdio) { s.Dir = root + "/exit" },
		func(s *transport.Stdio) { s.Dir = root + "/exit/.." },
		func(s *transport.Stdio) { s.Confine.DataDir = "" },
		func(s *transport.Stdio) { s.Confine.DataDir = root + "/exit/made" },
	} {
		mentions(t, call(escape).err, "outside Confine.Roots")
	}
	mentions(t, call(func(s *transport.Stdio) { s.Confine.DataDir = root + "/self" }).err, "symbolic link")
	mentions(t, errorOf(os.Stat(outside+"/deep/made")), "no such file")
}
