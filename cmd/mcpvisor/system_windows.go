package main

import (
	"errors"
	"syscall"

	"golang.org/x/sys/windows"
)

func readerLeft(err error) bool {
	return errors.Is(err, windows.ERROR_BROKEN_PIPE) || errors.Is(err, windows.ERROR_NO_DATA)
}

func systemBrowser() []string { return []string{"rundll32", "url.dll,FileProtocolHandler"} }

// detached keeps a program out of reach of this command's Ctrl-C.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
}
