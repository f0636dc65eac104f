//go:build !linux

package main

// actAsInit has nothing to do, since only on Linux is a program made PID 1.
func actAsInit() {}
