package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// actAsInit returns at once unless this is PID 1, to which every orphan of a
// container falls. Reaping those means waiting for any child, which would take
// the servers' exit statuses from the supervisor. So PID 1 runs the program
// again, and only passes on signals, reaps, and exits as that child does.
func actAsInit() {
	if os.Getpid() != 1 {
		return
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGWINCH)
	child, err := startAgain()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mcpvisor: as PID 1 it must run itself again, and could not:", err)
		os.Exit(int(exitFailed))
	}
	go func() { // It ends with the process.
		for s := range signals {
			_ = child.Signal(s)
		}
	}()
	os.Exit(reapUntil(child.Pid))
}

func startAgain() (*os.Process, error) {
	path, err := os.Executable()
	if err != nil { // there is no /proc
		if path, err = exec.LookPath(os.Args[0]); err != nil {
			return nil, err
		}
	}
	// In the terminal's session it would get each Ctrl-C twice, and the second means hurry.
	return os.StartProcess(path, os.Args, &os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Sys: detached()})
}

// reapUntil returns the status of the child pid, in a shell's terms.
func reapUntil(pid int) int {
	for {
		var end syscall.WaitStatus
		switch reaped, err := syscall.Wait4(-1, &end, 0, nil); {
		case err != nil && !errors.Is(err, syscall.EINTR):
			return int(exitFailed)
		case reaped != pid:
		case end.Signaled():
			return 128 + int(end.Signal())
		default:
			return end.ExitStatus()
		}
	}
}
