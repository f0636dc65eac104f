//go:build linux || darwin

package proc

import (
	"fmt"
	"os"
	"syscall"
	"time"
)

// watcherScript keeps one variable for each slot. A line "SLOT ID" fills a slot
// and "SLOT" empties it; a line cut short by the host's death is dropped by
// read. It uses only builtins, so it works on a machine too full to fork.
const watcherScript = `trap '' HUP INT QUIT TERM TSTP
slots=0
while read -r slot id; do
	eval "group$slot=$id"
	[ "$slot" -lt "$slots" ] || slots=$((slot + 1))
done
while [ "$slots" -gt 0 ]; do
	slots=$((slots - 1))
	eval "id=\$group$slots"
	[ -z "$id" ] || kill -s KILL -- "-$id"
done`

// tellWait is how long a watcher may leave its pipe full.
const tellWait = 200 * time.Millisecond

var usualShells = []string{"/bin/sh", "/usr/bin/sh", "/system/bin/sh"}

// watcher is a process that kills the groups it was told of when its pipe
// closes. It has a group of its own, so what is sent to the host's misses it.
type watcher struct {
	group *group
	pipe  *os.File // closed only once the watcher is dead
}

func startWatcher(shells []string) (*watcher, error) {
	if shells == nil {
		shells = usualShells
	}
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	host, child, err := pipeToChild()
	if err != nil {
		return nil, err
	}
	defer child.Close()
	attr := &syscall.ProcAttr{
		Dir:   "/",
		Files: []uintptr{child.Fd(), null.Fd(), null.Fd()},
		// A stopped watcher must wake for its work. An early SIGCONT is harmless.
		Sys: groupAttr(syscall.SIGCONT),
	}
	for _, shell := range shells {
		if checkIsFile(shell) != nil {
			continue
		}
		if g, err := startGroup(shell, []string{"sh", "-c", watcherScript, "mcpvisor-watcher"}, attr); err == nil {
			g.openPidfd()
			return &watcher{group: g, pipe: host}, nil
		}
	}
	_ = host.Close()
	return nil, fmt.Errorf("no sh could be started: %w", os.ErrNotExist)
}

// tell says which group a slot holds, or with nil that it holds none.
func (w *watcher) tell(slot int, g *group) (err error) {
	_ = w.pipe.SetWriteDeadline(time.Now().Add(tellWait))
	if g == nil {
		_, err = fmt.Fprintln(w.pipe, slot)
	} else {
		_, err = fmt.Fprintln(w.pipe, slot, g.pid)
	}
	return err
}

func (w *watcher) awaitEnd() {
	w.group.awaitLeader()
	w.group.release()
	_ = w.pipe.Close()
}
