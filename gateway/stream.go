package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/segmentio/encoding/json"

	"github.com/mcpvisor/mcpvisor/internal/guard"
	"github.com/mcpvisor/mcpvisor/internal/wire"
)

// Serve serves one client on a pair of streams, such as stdin and stdout, until
// r ends or the gateway closes. It closes neither, so a Read may outlast it.
func (g *Gateway) Serve(r io.Reader, w io.Writer) error {
	c, err := g.admitStream()
	if err != nil {
		return err
	}
	return c.serve(r, w)
}

func (g *Gateway) admitStream() (*client, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.options.Once && len(g.clients) > 0 {
		return nil, errTaken
	}
	return g.admitLocked(onStream, rand.Text(), g.tenantLocked(""))
}

func (c *client) serve(r io.Reader, w io.Writer) error {
	defer c.leave()
	s := &stream{client: c, w: w, incoming: make(chan jsonrpc.Message), closed: make(chan struct{})}
	go s.read(r)
	session, err := c.server.Connect(context.Background(), s, nil)
	if err != nil {
		return err
	}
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
		_ = c.serve(ours, ours)
	}()
	return (&mcp.IOTransport{Reader: theirs, Writer: theirs, MaxLineLength: -1}).Connect(ctx)
}

// A stream frames messages as lines. Unlike the SDK's, it answers a bad line and goes on.
type stream struct {
	client   *client
	incoming chan jsonrpc.Message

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

func (s *stream) read(r io.Reader) {
	limit := s.client.g.options.MaxMessageBytes
	for lines, skipping := wire.NewLines(r, limit), false; ; {
		line, more, err := lines.Next()
		switch line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))); {
		case err != nil:
			s.end(err)
			return
		case skipping, len(line) == 0 && !more:
		case more, len(line) > limit:
			s.refuse(line, jsonrpc.CodeInvalidRequest, fmt.Sprintf("the message is larger than %d bytes", limit))
		default:
			msg, err := jsonrpc.DecodeMessage(bytes.Clone(line))
			if err != nil {
				s.refuse(line, jsonrpc.CodeParseError, "the line is not one JSON-RPC 2.0 message")
				continue
			}
			select {
			case s.incoming <- msg:
			case <-s.closed:
				return
			}
		}
		skipping = more
	}
}

// refuse answers a line that cannot be used, by its id if that comes before the trouble does.
func (s *stream) refuse(line []byte, code int64, why string) {
	id := json.RawMessage("null")
	for t := json.NewTokenizer(line); t.Next(); {
		if t.Depth == 1 && t.IsKey && string(t.Value) == `"id"` && t.Next() && t.Next() && wire.ParseID(t.Value).IsValid() {
			id = json.RawMessage(t.Value)
			break
		}
	}
	reply, _ := json.Marshal(&jsonrpc.Error{Code: code, Message: why})
	_ = s.write(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":%s}`, id, reply))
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
