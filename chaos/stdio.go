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

	err := inc.boot(attached)
	s := newSession(inc, out, script.Era)
	lines := bufio.NewReader(stdin)
	for err == nil {
		var line []byte
		if line, err = readLine(attached, lines, &inc.deaf); len(line) > 0 {
			s.receive(line, out)
		}
	}
	inc.endOfInput()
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

func (w *lineWriter) respond(ctx context.Context, body io.Reader, _ int) error {
	return w.send(ctx, body)
}

func (w *lineWriter) close() error { return w.stdout.Close() }
