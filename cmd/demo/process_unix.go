//go:build unix

package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// A server's process leads its group. Freezing takes the whole group, since the
// leader may be a mere launcher such as npx.

func suspendGroup(leader int) error { return syscall.Kill(-leader, syscall.SIGSTOP) }

func resumeGroup(leader int) error { return syscall.Kill(-leader, syscall.SIGCONT) }

// exists reports whether the process, or a group that it led, is known to the system.
func exists(pid int) bool { return syscall.Kill(pid, 0) == nil || syscall.Kill(-pid, 0) == nil }

// survives is like exists, but where /proc can tell, it overlooks the zombies
// that are for someone else to reap: a container may have no init that does.
func survives(pid int) bool {
	if !exists(pid) {
		return false
	}
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, err := os.ReadFile(path)
		if err != nil {
			continue
		}
		var state string
		var parent, group int
		_, _ = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent, &group)
		member := group == pid || filepath.Base(filepath.Dir(path)) == strconv.Itoa(pid)
		if member && (state != "Z" || parent == os.Getpid()) {
			return true
		}
	}
	return len(paths) == 0
}
