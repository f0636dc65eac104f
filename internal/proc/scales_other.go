//go:build !linux

package proc

func processTable() []entry { return nil }
