package main

import (
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"
)

// A screen is a program on a pseudo-terminal.
type screen struct {
	cmd    *exec.Cmd
	tty    *os.File
	output chan string
	all    string
	seen   int // how much of all, without its escapes, earlier expectations used up
}

// terminal PROGRAM ARGS... starts a program on a terminal.
func (r *rig) terminal(ts *testscript.TestScript, args []string) {
	s := &screen{cmd: program(ts, args), output: make(chan string)}
	s.cmd.Env = append(s.cmd.Env, "TERM=xterm-256color")
	var err error
	s.tty, err = pty.StartWithSize(s.cmd, &pty.Winsize{Rows: 80, Cols: 120})
	ts.Check(err)
	go func() {
		defer close(s.output)
		for buffer := make([]byte, 4096); ; {
			n, err := s.tty.Read(buffer)
			if s.output <- string(buffer[:n]); err != nil {
				return
			}
		}
	}()
	ts.Defer(func() {
		_ = s.cmd.Process.Kill()
		for range s.output {
		}
		_ = s.tty.Close()
	})
	r.screen = s
}

func (s *screen) more(ts *testscript.TestScript) bool {
	select {
	case chunk, open := <-s.output:
		s.all += chunk
		return open
	case <-time.After(patience):
		ts.Fatalf("the terminal stays at:\n%s", ansi.Strip(s.all))
		return false
	}
}

// expect TEXT waits for text to appear, after whatever was expected before.
func (r *rig) expect(ts *testscript.TestScript, args []string) {
	for s := r.screen; ; {
		if i := strings.Index(ansi.Strip(s.all)[s.seen:], args[0]); i >= 0 {
			s.seen += i + len(args[0])
			return
		}
		if !s.more(ts) {
			ts.Fatalf("the program ended with:\n%s", ansi.Strip(s.all))
		}
	}
}

// press KEY... types named keys, or text.
func (r *rig) press(ts *testscript.TestScript, args []string) {
	keys := strings.NewReplacer("enter", "\r", "down", "\x1b[B", "ctrl-c", "\x03")
	_, err := r.screen.tty.WriteString(keys.Replace(strings.Join(args, "")))
	ts.Check(err)
}

// hangup N waits for that exit status, and gives all that was shown as stdout.
func (r *rig) hangup(ts *testscript.TestScript, args []string) {
	for r.screen.more(ts) {
	}
	_, err := ts.Stdout().Write([]byte(r.screen.all))
	ts.Check(err)
	wantStatus(ts, args[0], r.screen.cmd.Wait())
}
