package main

import (
	"os"
	"testing"

	"github.com/mcpvisor/mcpvisor/chaos"
)

func TestMain(m *testing.M) {
	chaos.Main()
	os.Exit(m.Run())
}

func Example() {
	main()
	// Unordered output:
	// reader: asked "r1: question 1"
	// reader: got "done r1\naccept blue"
	// reader: got "done r2"
	// writer: progress 1 of 2
	// writer: progress 2 of 2
	// writer: got "done w1"
	// writer: act failed, delivery unknown
	// writer: asked "w3: question 1"
	// writer: got "done w3\naccept green"
}
