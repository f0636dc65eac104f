//go:build unix

package chaos_test

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/mcpvisor/mcpvisor/chaos"
)

func TestProcessExitsWhenStdinClosesWhateverItIsDoing(t *testing.T) {
	for _, step := range []string{"hang", "freeze", "deaf", "busy 1h", "close-stdout"} {
		t.Run(step, func(t *testing.T) {
			server, _ := newProcess(t, chaos.Script{})
			p := start(t, server)
			p.greet(chaos.Legacy).call(1, step)
			await(t, server.Ledger(), chaos.Entry{Kind: chaos.Fault})
			p.call(2)
			check(t, p.stdin.Close())
			await(t, server.Ledger(), chaos.Entry{Kind: chaos.Exit, Detail: "eof"})
			equal(t, "status", p.status(), 0)
		})
	}
	t.Run("slow start", func(t *testing.T) {
		server, _ := newProcess(t, chaos.Script{SlowStart: time.Hour})
		check(t, start(t, server).stdin.Close())
		await(t, server.Ledger(), chaos.Entry{Kind: chaos.Exit, Detail: "eof"})
	})
}

func TestSIGTERMIsIgnoredUntilHealed(t *testing.T) {
	server, _ := newProcess(t, chaos.Script{IgnoreSIGTERM: true})
	p := start(t, server)
	await(t, server.Ledger(), chaos.Entry{Kind: chaos.Start})
	check(t, p.cmd.Process.Signal(syscall.SIGTERM))
	await(t, server.Ledger(), fault("ignore-sigterm"))
	p.greet(chaos.Legacy)

	check(t, server.Heal())
	check(t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.status()
	equal(t, "signal", p.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal(), syscall.SIGTERM)
}

func TestOrphanHoldsThePipesUntilItsDirectoryGoes(t *testing.T) {
	server, dir := newProcess(t, chaos.Script{})
	p := start(t, server)
	p.greet(chaos.Legacy).call(1, "orphan")
	equal(t, "status", p.status(), 3)
	child := await(t, server.Ledger(), chaos.Entry{Kind: chaos.Child, ID: "c1", PID: p.cmd.Process.Pid})
	check(t, syscall.Kill(child.ChildPID, syscall.SIGTERM))
	// Nothing marks a signal being ignored, so the test can only look for harm.
	select {
	case <-p.lines:
		t.Error("stdout closed")
	case <-time.After(100 * time.Millisecond):
	}
	check(t, os.RemoveAll(dir))
	p.expectEOF()
}

func TestSpawnedChildOutlivesTheServerWithoutItsPipes(t *testing.T) {
	server, _ := newProcess(t, chaos.Script{})
	p := start(t, server)
	p.greet(chaos.Legacy).call(1, "spawn")
	p.expect("done c1")
	check(t, p.stdin.Close())
	p.expectEOF()
	child := await(t, server.Ledger(), chaos.Entry{Kind: chaos.Child, ID: "c1"})
	check(t, syscall.Kill(child.ChildPID, syscall.SIGKILL))
}
