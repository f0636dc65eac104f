//go:build !unix

package chaos

// Here a closed stdin shows only to a reader, and no process can signal itself.

func onHangup(func()) {}

func dieOfSIGTERM() {}
