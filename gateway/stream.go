package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/guard"
)

// Serve serves one client on a pair of streams, such as stdin and stdout, until
// r ends or the gateway closes. Requests that are open at the end of r have 3 s to
// finish. It closes neither stream, so a Read may outlast it.
func (g *Gateway) Serve(r io.Reader, w io.Writer) error {
	c, err := g.admitStream()
	if err != nil {
		return err
	}
	return c.serve(r, w, lastReplies)
}

// lastReplies is short, since closing stdin is also how a host says to stop.
const lastReplies = 3 * time.Second

func (g *Gateway) admitStream() (*client, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.admitLocked(onStream, rand.Text(), g.tenantLocked(""))
}

func (c *client) serve(r io.Reader, w io.Writer, patience time.Duration) error {
	defer c.leave()
	s := &stream{client: c, w: w, incoming: make(chan jsonrpc.Message), closed: make(chan struct{}), debts: newDebts()}
	session, err := c.server.Connect(context.Background(), s, nil)
	if err != nil {
		return err
	}
	go func() {
		if err := s.read(r); !errors.Is(err, io.EOF) {
			s.end(err)
			return
		}
		select {
		case <-s.debts.cleared():
		case <-time.After(patience):
		case <-s.closed:
		}
		c.leave()
	}()
	select {
	case <-s.closed:
	case <-c.ended:
	}
	guard.Finish(func() { _ = session.Close() })
	s.end(nil)
	return s.err
}

// Transport returns a transport for an SDK client in the same process. Each of its connections is a client.
func (g *Gateway) Transport() mcp.Transport { return inProcess{g} }

type inProcess struct{ g *Gateway }

func (t inProcess) Connect(ctx context.Context) (mcp.Connection, error) {
	c, err := t.g.admitStream()
	if err != nil {
		return nil, fmt.Errorf("gateway: %w", err)
	}
	ours, theirs := net.Pipe()
	go func() { // It ends with the client.
		defer ours.Close()
		_ = c.serve(ours, ours, 0)
	}()
	return (&mcp.IOTransport{Reader: theirs, Writer: theirs, MaxLineLength: -1}).Connect(ctx)
}

// A stream frames messages as lines. Unlike the SDK's, it answers a bad line and goes on.
type stream struct {
	client   *client
	incoming chan jsonrpc.Message
	debts    *debts

	writing sync.Mutex
	w       io.Writer

	closing sync.Once
	closed  chan struct{}
	err     error // set before closed is
}

func (s *stream) Connect(context.Context) (mcp.Connection, error) { return s, nil }
func (s *stream) SessionID() string                               { return "" }

func (s *stream) Close() error {
	s.end(nil)
	return nil
}

func (s *stream) end(err error) {
	s.closing.Do(func() {
		if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrClosedPipe) && !errors.Is(err, syscall.EPIPE) {
			s.err = err
		}
		close(s.closed)
	})
}

func (s *stream) Read(context.Context) (jsonrpc.Message, error) {
	select {
	case msg := <-s.incoming:
		return msg, nil
	case <-s.closed:
		return nil, io.EOF
	}
}

func (s *stream) Write(_ context.Context, msg jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(msg)
	if err != nil {
		return err
	}
	if reply, ok := msg.(*jsonrpc.Response); ok {
		return s.debts.pay(reply.ID, line, s.write)
	}
	return s.write(line)
}

func (s *stream) write(line []byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	_, err := s.w.Write(append(line, '\n'))
	if err != nil {
		s.end(err)
	}
	return err
}
