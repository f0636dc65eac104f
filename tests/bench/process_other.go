//go:build !linux

package main

import "time"

// These are never reached, since the command refuses to run here.

func cpuTime() time.Duration  { panic("bench: needs Linux") }
func descriptorLimit() uint64 { panic("bench: needs Linux") }
