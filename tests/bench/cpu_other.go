//go:build !linux

package main

import "time"

// cpuTime is never reached here, since the command refuses to run.
func cpuTime() time.Duration { panic("bench: needs Linux") }
