package chaos

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
)

const maxLine = 256 << 20

// serveStdio runs an incarnation over newline-delimited streams. The context
// attached ends when the client closes stdin, which a server that is not
// reading could not otherwise know.
func serveStdio(attached context.Context, inc *incarnation, stdin io.Reader, stdout io.WriteCloser) {
	script := inc.born.Script
	out := &lineWriter{turn: make(chan struct{}, 1), buffer: bufio.NewWriter(stdout), stdout: stdout}
	if script.BOM {
		inc.fault("bom")
		_, _ = io.WriteString(stdout, "\uFEFF")
	}
	if script.Banner != "" {
		inc.fault("banner")
		_ = out.send(inc.ctx, strings.NewReader(script.Banner))
	}

	var err error
	if script.SlowStart > 0 {
		inc.fault("slow-start")
		err = sleep(attached, script.SlowStart)
	}
	if inc.born.failsStart(inc.number) {
		inc.crashOf("fail-start")
		return
	}

	s := newSession(inc, out)
	lines := bufio.NewReader(stdin)
	for err == nil {
		var line []byte
		if line, err = readLine(attached, lines, &inc.deaf); len(line) > 0 {
			s.receive(line, out)
		}
	}

	if inc.script().IgnoreEOF {
		inc.fault("ignore-eof")
		lingering, cancel := context.WithTimeout(inc.ctx, maxLinger)
		defer cancel()
		_ = inc.while(lingering, func(s Script) bool { return s.IgnoreEOF })
	}
	inc.exit("eof", 0)
}

// readLine cuts a line short at maxLine, which makes it a parse error.
func readLine(ctx context.Context, lines *bufio.Reader, deaf *gate) ([]byte, error) {
	var line []byte
	for {
		part, err := lines.ReadSlice('\n')
		// The read was usually waiting before the server went deaf, so the
		// check comes after it.
		if err := deaf.pass(ctx); err != nil {
			return nil, err
		}
		if len(line) < maxLine {
			line = append(line, part...)
		}
		if err == nil {
			return bytes.TrimSpace(line), nil
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return nil, err
		}
	}
}

// A lineWriter is the outlet of stdio.
type lineWriter struct {
	turn   chan struct{} // held while a line is being written
	buffer *bufio.Writer
	stdout io.Closer
}

func (w *lineWriter) send(ctx context.Context, body io.Reader) error {
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if _, err := io.Copy(w.buffer, body); err != nil {
		return err
	}
	if err := w.buffer.WriteByte('\n'); err != nil {
		return err
	}
	return w.buffer.Flush()
}

func (w *lineWriter) close() error { return w.stdout.Close() }
