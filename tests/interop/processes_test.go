//go:build interop && unix

package interop

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

// A process is a row of the system's process table, which is a witness that owes
// nothing to the library.
type process struct {
	pid, parent, group int
	state              string
}

func (p process) zombie() bool { return strings.HasPrefix(p.state, "Z") }

type processTable []process

// processes reads the table, less the ps that printed it.
func processes(t *testing.T) processTable {
	t.Helper()
	ps := exec.Command("ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "stat=")
	out, err := ps.Output()
	must(t, err)
	var table processTable
	for line := range strings.Lines(string(out)) {
		var p process
		_, err := fmt.Sscan(line, &p.pid, &p.parent, &p.group, &p.state)
		must(t, err)
		if p.pid != ps.Process.Pid {
			table = append(table, p)
		}
	}
	return table
}

// below returns the descendants of pid, parents before their children.
func (table processTable) below(pid int) processTable {
	var found processTable
	for _, p := range table {
		if p.parent == pid {
			found = append(append(found, p), table.below(p.pid)...)
		}
	}
	return found
}

// A family is the pids of some processes. It also covers the groups that they
// lead, and so finds orphans, which no longer descend from anything of ours.
type family map[int]bool

func (f family) add(table processTable) {
	for _, p := range table {
		f[p.pid] = true
	}
}

// survivors leaves out zombies, since reaping an orphan is up to init.
func (f family) survivors(table processTable) processTable {
	var found processTable
	for _, p := range table {
		if (f[p.pid] || f[p.group]) && !p.zombie() {
			found = append(found, p)
		}
	}
	return found
}
