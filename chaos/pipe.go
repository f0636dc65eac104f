package chaos

import (
	"bytes"
	"io"
	"sync"
)

const pipeSize = 64 << 10

// A pipe is buffered like the operating system's: a writer blocks only when it
// is full, and what was written before the writer closed can still be read.
type pipe struct {
	mu          sync.Mutex
	changed     sync.Cond
	buffer      bytes.Buffer
	readClosed  bool
	writeClosed bool
}

func newPipe() *pipe {
	p := new(pipe)
	p.changed.L = &p.mu
	return p
}

func (p *pipe) Read(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		switch {
		case p.readClosed:
			return 0, io.ErrClosedPipe
		case p.buffer.Len() > 0:
			p.changed.Broadcast()
			return p.buffer.Read(b)
		case p.writeClosed:
			return 0, io.EOF
		}
		p.changed.Wait()
	}
}

func (p *pipe) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for written := 0; ; p.changed.Wait() {
		if p.readClosed || p.writeClosed {
			return written, io.ErrClosedPipe
		}
		if n := min(len(b)-written, pipeSize-p.buffer.Len()); n > 0 {
			p.buffer.Write(b[written : written+n])
			written += n
			p.changed.Broadcast()
		}
		if written == len(b) {
			return written, nil
		}
	}
}

// Close closes the writing end.
func (p *pipe) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writeClosed = true
	p.changed.Broadcast()
	return nil
}

func (p *pipe) closeRead() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.readClosed = true
	p.changed.Broadcast()
}
