//go:build linux || darwin

package proc

import "os"

func pipeToChild() (host, child *os.File, err error) {
	child, host, err = os.Pipe()
	return host, child, err
}

func pipeFromChild() (host, child *os.File, err error) { return os.Pipe() }

// buffered returns how many bytes wait in a pipe.
func buffered(pipe *os.File) (n int) {
	control(pipe, func(fd uintptr) { n = fionread(fd) })
	return n
}
