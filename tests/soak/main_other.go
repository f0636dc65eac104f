//go:build !linux

package main

import (
	"fmt"
	"os"
)

func main() {
	fmt.Fprintln(os.Stderr, "soak: this needs Linux, for its signals and /proc")
	os.Exit(2)
}
