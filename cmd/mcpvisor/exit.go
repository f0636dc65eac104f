package main

import (
	"errors"
	"fmt"
)

// A status is what the process exits with. Scripts depend on the numbers.
type status int

const (
	exitOK          status = 0
	exitFailed      status = 1 // a server failed, or the tool's result is an error
	exitUsage       status = 2
	exitAnswered    status = 3
	exitNotSent     status = 4
	exitUnknown     status = 5
	exitOutput      status = 6
	exitInterrupted status = 130 // never from a call, whose delivery says more
)

var (
	errInterrupted = exitInterrupted.errorf("interrupted")
	// errReported ends a command that has already said what failed.
	errReported = exitFailed.errorf("")
)

type statusError struct {
	error
	status status
}

func (e *statusError) Unwrap() error { return e.error }

func (s status) errorf(format string, args ...any) error {
	return &statusError{fmt.Errorf(format, args...), s}
}

// statusOf takes an error without a status, such as one of cobra's, for wrong usage.
func statusOf(err error) status {
	if err == nil {
		return exitOK
	}
	if e, ok := errors.AsType[*statusError](err); ok {
		return e.status
	}
	return exitUsage
}
