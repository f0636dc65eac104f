package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/segmentio/encoding/json"
)

// self is this program, in its own process and in those it starts.
const self = "/proc/self/exe"

// role adapts a method to a child's command line, which holds its receiver.
func role[T any](run func(T) error) func(string) error {
	return func(argument string) error {
		var receiver T
		if err := json.Unmarshal([]byte(argument), &receiver); err != nil {
			return err
		}
		return run(receiver)
	}
}

// A child is this program in another role, with pipes to it.
type child struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
}

func startChild(args []string) (*child, error) {
	cmd := exec.Command(self, args...)
	cmd.Stderr = os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	return &child{cmd, in, bufio.NewReaderSize(out, 64<<10)}, cmd.Start()
}

// line waits for the child's next line.
func (c *child) line() (string, error) {
	line, err := c.out.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("the %s process: %w", c.cmd.Args[1], err)
	}
	return strings.TrimSpace(line), nil
}

// finish tells the child to end, and says whether it did so in good order.
func (c *child) finish() error {
	_ = c.in.Close()
	if err := c.cmd.Wait(); err != nil {
		return fmt.Errorf("the %s process: %w", c.cmd.Args[1], err)
	}
	return nil
}

func (c *child) close() { _ = c.finish() }

// An endpoint is where clients find a server. Without a URL, each starts its own process.
type endpoint struct {
	Server server
	URL    string
}

func (s server) args() []string { return []string{"serve", string(encode(s))} }

// open returns the server's endpoint. An HTTP server runs until stop is called.
func (s server) open() (at endpoint, stop func(), err error) {
	at.Server = s
	if !s.HTTP {
		return at, func() {}, nil
	}
	process, err := startChild(s.args())
	if err != nil {
		return at, nil, err
	}
	if at.URL, err = process.line(); err != nil {
		process.close()
		return at, nil, err
	}
	return at, process.close, nil
}
