package main_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/mcpvisor/mcpvisor/chaos"
)

// container returns the words that make a command PID 1 of a namespace of its own, after a script.
func container(t *testing.T, script string) []string {
	words := []string{"unshare", "--pid", "--fork", "--mount-proc", "--kill-child"}
	if os.Geteuid() != 0 {
		words = append(words, "--map-root-user")
	}
	words = append(words, "sh", "-c", script+` && exec "$@"`, "sh")
	if out, err := exec.Command(words[0], append(words[1:], "true")...).CombinedOutput(); err != nil {
		t.Skipf("this system allows no PID namespace: %v: %s", err, out)
	}
	return words
}

// child returns a process's child whose command line has the word, or 0.
func (s *served) child(of int, word string) int {
	entries, err := os.ReadDir("/proc")
	s.must(err)
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if _, parent := stateOf(pid); parent == of {
			line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			if slices.Contains(strings.Split(string(line), "\x00"), word) {
				return pid
			}
		}
	}
	return 0
}

// pid1 returns the number that the container's PID 1 has outside it.
func (s *served) pid1() int { return s.mustFind(s.cmd.Process.Pid, "serve") }

func (s *served) mustFind(parent int, word string) (pid int) {
	s.t.Helper()
	s.until(fmt.Sprintf("process %d has the child %s", parent, word), func() bool {
		pid = s.child(parent, word)
		return pid != 0
	})
	return pid
}

func TestAsPID1ItReapsOrphansKeepsExitStatusesAndDrains(t *testing.T) {
	// The server's own shell is a copy, which outlasts the hiding of the system's.
	shell := filepath.Join(t.TempDir(), "sh")
	if out, err := exec.Command("cp", "/bin/sh", shell).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, hasShell := range []bool{true, false} {
		t.Run(fmt.Sprint("sh=", hasShell), func(t *testing.T) {
			t.Parallel()
			prepare := map[bool]string{true: "true", false: "mount --bind /dev/null /bin/sh"}[hasShell]
			s := launch{
				overHTTP: true, wrapper: container(t, prepare),
				serverWrapper: []string{shell, "-c", `(setsid sleep 600 >/dev/null 2>&1 &); exec "$@"`, "sh"},
			}.start(t)
			pid1 := s.pid1()
			if watched := s.child(s.mustFind(pid1, "serve"), "mcpvisor-watcher") != 0; watched != hasShell {
				t.Fatalf("there is a watcher: %v", watched)
			}

			orphan := s.mustFind(pid1, "sleep")
			s.must(syscall.Kill(orphan, syscall.SIGKILL))
			s.until("the orphan is reaped", func() bool {
				state, _ := stateOf(orphan)
				return state == ""
			})

			s.wantReply(s.call(chaos.Act, "fatal", "orphan"), "may have run")
			s.said("exit status 3")
			s.wantReply(s.call(chaos.Act, "next"), "done next")

			reply := s.hold()
			s.must(syscall.Kill(pid1, syscall.SIGTERM))
			s.awaitRefusal()
			s.must(s.server.Heal())
			s.wantReply(<-reply, "done held")
			s.wantExit(0)
		})
	}
}

func TestPID1PassesOnASecondSignal(t *testing.T) {
	t.Parallel()
	s := launch{wrapper: container(t, "true"), flags: []string{"--drain-delay", "1h"}}.start(t)
	s.must(syscall.Kill(s.pid1(), syscall.SIGINT))
	s.awaitUnready()
	s.must(syscall.Kill(s.pid1(), syscall.SIGINT))
	s.wantExit(0)
}

func TestPID1ExitsAsTheProgramDid(t *testing.T) {
	t.Parallel()
	wrapper := container(t, "true")
	wrong := exec.Command(wrapper[0], append(wrapper[1:], "mcpvisor", "--no-such-flag")...)
	if out, err := wrong.CombinedOutput(); wrong.ProcessState.ExitCode() != 2 {
		t.Errorf("wrong usage ends with %v: %s", err, out)
	}

	s := launch{wrapper: wrapper}.start(t)
	s.must(syscall.Kill(s.mustFind(s.pid1(), "serve"), syscall.SIGKILL))
	s.wantExit(128 + int(syscall.SIGKILL))
}
