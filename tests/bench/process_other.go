//go:build !linux

package main

import "time"

// These let the package compile. The command refuses to run here before it calls them.

func cpuTime() time.Duration  { return 0 }
func descriptorLimit() uint64 { return 0 }
