package main

import (
	"errors"

	"golang.org/x/sys/windows"
)

var errNoSuspend = errors.New("there is no SIGSTOP on Windows")

func suspendGroup(int) error { return errNoSuspend }

func resumeGroup(int) error { return errNoSuspend }

// exists reports whether the process is running.
func exists(pid int) bool {
	process, err := windows.OpenProcess(windows.SYNCHRONIZE, false, uint32(pid))
	if err != nil {
		return false
	}
	defer windows.CloseHandle(process) //nolint:errcheck // it only frees a handle
	event, err := windows.WaitForSingleObject(process, 0)
	return err == nil && event != windows.WAIT_OBJECT_0
}

func survives(pid int) bool { return exists(pid) }
