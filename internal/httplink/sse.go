package httplink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/mcpvisor/mcpvisor/internal/wire"
	"github.com/mcpvisor/mcpvisor/messages"
)

var errNotSSE = errors.New("the URL does not serve HTTP+SSE")

// endpointPatience is how long a stream may say nothing before the other transport is tried.
const endpointPatience = 5 * time.Second

// openSSE turns the link into one of the 2024-11-05 transport: all messages
// come on one stream, whose first event says where to post.
func (l *Link) openSSE(ctx context.Context) error {
	r, err := l.get(ctx, "")
	if err != nil {
		return err
	}
	if !isStream(r) {
		status, _ := l.statusError(r)
		if r.StatusCode >= http.StatusInternalServerError || r.StatusCode == http.StatusTooManyRequests {
			return &wire.Fault{Err: status, Passing: true}
		}
		return fmt.Errorf("%w: %w", errNotSSE, status)
	}

	events := newEvents(r.Body, l.Limits, new(position))
	first, err := events.next()
	if err != nil || first.name != "endpoint" || !r.detach() {
		r.close()
		return fmt.Errorf("%w: its stream does not begin with an endpoint", errNotSSE)
	}
	endpoint, err := r.Request.URL.Parse(strings.TrimSpace(string(first.data)))
	if err != nil || !SameOrigin(endpoint, l.URL) {
		r.close()
		return &wire.Fault{Err: fmt.Errorf("%w: the server's SSE endpoint is not on its own origin, so nothing is sent there", messages.ErrProtocol)}
	}
	endpoint.User = l.URL.User
	l.mu.Lock()
	l.endpoint = endpoint
	l.mu.Unlock()
	if !l.spawn(func() {
		defer r.close()
		if err := l.pump(events); errors.Is(err, io.EOF) {
			l.retire(errors.New("the server ended its event stream"), retirePatience)
		} else {
			l.retire(fmt.Errorf("the event stream broke: %w", err), retirePatience)
		}
	}) {
		r.close()
	}
	return nil
}
