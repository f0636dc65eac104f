package chaos

import (
	"io"
	"maps"
	"slices"
	"sync"
)

// Memory is a server whose incarnations are goroutines. It uses no file or
// socket, so it works inside the [testing/synctest] bubble that made it.
type Memory struct {
	*Server

	mu     sync.Mutex
	starts int
	alive  map[*incarnation]bool
}

// NewMemory returns a server with no incarnation yet.
func NewMemory(script Script) *Memory {
	return &Memory{Server: serverInMemory(script), alive: map[*incarnation]bool{}}
}

// Start begins an incarnation and returns the client's end of its stdio, which
// buffers 64 KiB each way. After a crash, writes fail, and reads return what
// was already sent and then [io.EOF]. Close ends the incarnation, whatever the
// script says, and returns when its goroutines have ended.
func (m *Memory) Start() io.ReadWriteCloser {
	end := &clientEnd{stdin: newPipe(), stdout: newPipe()}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.starts++
	end.inc = incarnate(m.Server, m.starts, platform{
		stderr: io.Discard,
		exit: func(int) {
			end.stdin.closeRead()
			_ = end.stdout.Close()
			m.mu.Lock()
			defer m.mu.Unlock()
			delete(m.alive, end.inc)
		},
	})
	m.alive[end.inc] = true
	end.inc.tasks.Go(func() { serveStdio(end.inc.ctx, end.inc, end.stdin, end.stdout) })
	return end
}

// Kill ends every living incarnation at once, as SIGKILL would.
func (m *Memory) Kill() {
	m.mu.Lock()
	alive := slices.Collect(maps.Keys(m.alive))
	m.mu.Unlock()
	for _, inc := range alive {
		inc.exit("killed", statusCrash)
	}
}

type clientEnd struct {
	inc           *incarnation
	stdin, stdout *pipe
}

func (c *clientEnd) Read(b []byte) (int, error)  { return c.stdout.Read(b) }
func (c *clientEnd) Write(b []byte) (int, error) { return c.stdin.Write(b) }

func (c *clientEnd) Close() error {
	c.inc.exit("eof", 0)
	c.stdout.closeRead()
	c.inc.tasks.Wait()
	return nil
}
