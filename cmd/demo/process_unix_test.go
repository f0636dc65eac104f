//go:build unix

package main

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mcpvisor/mcpvisor/chaos"
)

// startPiped starts the demo as a process, and reads its lines until a fault is in force.
func startPiped(t *testing.T) (*exec.Cmd, io.Closer, io.Reader) {
	tidyTempDir(t)
	cmd := exec.CommandContext(t.Context(), os.Args[0], asDemo, "--duration", "1h")
	pipe, err := cmd.StdoutPipe()
	if err = errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewReader(pipe)
	for line := ""; !strings.Contains(line, " fault "); {
		if line, err = lines.ReadString('\n'); err != nil {
			t.Fatal(err, cmd.Wait())
		}
	}
	return cmd, pipe, lines
}

func TestSignalCleansUpAndStillReports(t *testing.T) {
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			cmd, _, lines := startPiped(t)
			signalErr := cmd.Process.Signal(signal)
			rest, readErr := io.ReadAll(lines)
			err := errors.Join(signalErr, readErr, cmd.Wait())
			if out := string(rest); err != nil || !strings.HasSuffix(out, "violations: 0\n") || strings.Contains(out, "\x1b") {
				t.Errorf("%v\n%s", err, out)
			}
		})
	}
}

func TestReaderThatGoesAwayEndsTheRunTidily(t *testing.T) {
	cmd, pipe, _ := startPiped(t)
	pipe.Close()
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != exitCannotRun {
		t.Errorf("it ended with %v", err)
	}
}

func TestCensusFindsAProcessUntilItHasGone(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "sleep", "60")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	var c census
	c.add(cmd.Process.Pid)
	if got := c.survivors(); !slices.Equal(got, []int{cmd.Process.Pid}) {
		t.Errorf("survivors %v, want %d", got, cmd.Process.Pid)
	}
	_, _ = cmd.Process.Kill(), cmd.Wait()
	if got := c.survivors(); len(got) > 0 {
		t.Errorf("survivors %v", got)
	}
}

func TestOwnServerThatIsStoppedIsReplaced(t *testing.T) {
	process, args := ownServer(t, chaos.Script{})
	p := sitDown(t, args...)
	p.press("a", "c")
	p.see("tools are never called")
	p.see("can only be killed or frozen")
	p.press("f")
	p.see("silent through a probe")
	p.see("ready, generation 2")
	if r := p.leave(); r.FaultsByName[freeze.name] != 1 || process.Ledger().Starts() < 2 {
		t.Errorf("%d starts, %+v", process.Ledger().Starts(), r)
	}
}
