package httplink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/wire"
	"github.com/mcpvisor/mcpvisor/messages"
)

const (
	maxErrorBody   = 64 << 10
	shownBody      = 200
	errorBodyWait  = 2 * time.Second
	confirmTimeout = 5 * time.Second
)

// unprocessed holds the statuses which say that the request got no further than the door.
var unprocessed = []int{
	http.StatusMovedPermanently, http.StatusTemporaryRedirect, http.StatusPermanentRedirect,
	http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusProxyAuthRequired,
	http.StatusLengthRequired, http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong,
	http.StatusUnsupportedMediaType, http.StatusMisdirectedRequest, http.StatusRequestHeaderFieldsTooLarge,
}

func mediaType(r *response) string {
	media, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(media))
}

// statusError consumes a response that is not a success. answer is the JSON-RPC error in its body, if it has one.
func (l *Link) statusError(r *response) (status *messages.HTTPError, answer *jsonrpc.Error) {
	defer r.close()
	defer time.AfterFunc(errorBodyWait, r.close).Stop()
	body, _ := io.ReadAll(io.LimitReader(r.Body, maxErrorBody))
	status = &messages.HTTPError{Status: r.StatusCode, RetryAfter: retryAfter(r.Header)}
	detail := string(body)
	if answer = errorIn(body); answer != nil {
		detail = answer.Message
	} else if to, err := r.Location(); err == nil {
		detail = "a redirect to " + Origin(to) + " that changes the origin or the method is not followed: correct the URL"
	} else if mediaType(r) == "text/html" {
		detail = ""
	}
	status.Detail = strings.TrimSpace(strings.ToValidUTF8(l.Secrets.MaskRange(detail, 0, min(len(detail), shownBody)), ""))
	return status, answer
}

// errorIn returns the JSON-RPC error in a body, whatever its id: a server that
// refuses a request often does so before it has read one.
func errorIn(body []byte) *jsonrpc.Error {
	var reply struct {
		Version string         `json:"jsonrpc"`
		Error   *jsonrpc.Error `json:"error"`
	}
	if json.Unmarshal(body, &reply) != nil || reply.Version != "2.0" {
		return nil
	}
	return reply.Error
}

func retryAfter(h http.Header) time.Duration {
	value := h.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, 1e9) * float64(time.Second))
	}
	if at, err := http.ParseTime(value); err == nil {
		return max(time.Until(at), 0)
	}
	return 0
}

// refusal decides what a status other than a success means for a message.
func (l *Link) refusal(ctx context.Context, r *response, p *post) error {
	status, answer := l.statusError(r)
	switch code := r.StatusCode; {
	case code == http.StatusTooManyRequests:
		r.refused()
		return &wire.Fault{Err: status, Passing: true}
	case code >= http.StatusInternalServerError:
		return &wire.Fault{Err: status, Passing: true, Outage: true}
	case l.hasExpired(ctx, r, p, answer):
		r.refused()
		return fmt.Errorf("%w: %w", messages.ErrSessionExpired, status)
	case l.mayBeSSE(code, p, answer):
		switch err := l.openSSE(ctx); {
		case err == nil:
			r.refused()
			return l.send(ctx, p)
		case !errors.Is(err, errNotSSE):
			return err
		}
	}
	if answer != nil && p.id.IsValid() {
		l.deliver(wire.Frame{Message: &jsonrpc.Response{ID: p.id, Error: answer}})
		return nil
	}
	if slices.Contains(unprocessed, r.StatusCode) {
		r.refused()
	}
	return &wire.Fault{Err: status}
}

// hasExpired reports whether a refusal means that the server does not know this session any more.
func (l *Link) hasExpired(ctx context.Context, r *response, p *post, answer *jsonrpc.Error) bool {
	s := l.state()
	switch {
	case r.StatusCode != http.StatusNotFound && r.StatusCode != http.StatusBadRequest, s.version == "":
		return false
	case answer != nil && answer.Code == mcp.CodeUnsupportedProtocolVersion:
		return true // another release of the server has taken its place
	case r.StatusCode == http.StatusNotFound && p != nil && (r.session != "" || s.endpoint != nil):
		return true
	case p != nil && p.method == wire.MethodDiscover:
		return true // it has gone back an era
	case answer != nil && slices.Contains(aboutTheRequest, answer.Code):
		return false
	}
	// Many servers refuse an unknown session as they do a bad request. It is the
	// session if a request that cannot be bad is refused in the same words.
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	check, err := l.try(ctx, http.MethodPost, l.harmless(s.version), nil)
	if err != nil {
		return false
	}
	if check.StatusCode != http.StatusBadRequest && check.StatusCode != http.StatusNotFound {
		l.release(check)
		return false
	}
	_, again := l.statusError(check)
	switch {
	case s.version >= wire.FirstModern:
		return true // every modern server answers it
	case again == nil:
		return answer == nil || p == nil
	case p == nil: // a GET is refused in words of its own
		return !slices.Contains(aboutTheRequest, again.Code)
	}
	return answer != nil && again.Code == answer.Code && again.Message == answer.Message
}

// aboutTheRequest holds the codes that only a server which has read a request gives.
var aboutTheRequest = []int64{
	jsonrpc.CodeMethodNotFound, jsonrpc.CodeInvalidParams, jsonrpc.CodeInternalError,
	mcp.CodeHeaderMismatch, mcp.CodeMissingRequiredClientCapabilities,
}

// harmless returns a request that every working session takes.
func (l *Link) harmless(version string) *post {
	p, params := &post{method: "ping", receipt: new(wire.Receipt)}, "{}"
	if version >= wire.FirstModern {
		p.method = wire.MethodDiscover
		params = fmt.Sprintf(`{"_meta":{%q:%q,%q:{}}}`, mcp.MetaKeyProtocolVersion, version, mcp.MetaKeyClientCapabilities)
	}
	p.body = fmt.Appendf(nil, `{"jsonrpc":"2.0","id":"check-%d","method":%q,"params":%s}`, l.checks.Add(1), p.method, params)
	return p
}

// mayBeSSE reports whether a refusal is what a server of the older transport gives.
func (l *Link) mayBeSSE(status int, p *post, answer *jsonrpc.Error) bool {
	if p.method != wire.MethodInitialize || l.NoSSE || l.triedSSE || (answer != nil && answer.Code == mcp.CodeUnsupportedProtocolVersion) {
		return false
	}
	l.triedSSE = true
	return status == http.StatusBadRequest || status == http.StatusNotFound || status == http.StatusMethodNotAllowed
}
