//go:build unix

package main

import (
	"errors"
	"runtime"
	"syscall"
)

func readerLeft(err error) bool { return errors.Is(err, syscall.EPIPE) }

func systemBrowser() []string {
	if runtime.GOOS == "darwin" {
		return []string{"open"}
	}
	return []string{"xdg-open"}
}

// detached keeps a program out of reach of this command's Ctrl-C.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
