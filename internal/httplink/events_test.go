package httplink

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpvisor/mcpvisor/internal/wire"
)

// parsed returns, in short, the events in a stream and where it would be resumed.
func parsed(r io.Reader) string {
	var got strings.Builder
	var at position
	events := newEvents(r, wire.Limits{MaxBytes: 64, MaxDepth: 8}, &at)
	e, err := events.next()
	for ; err == nil; e, err = events.next() {
		if !e.tooLarge {
			fmt.Fprintf(&got, "%s(%s) ", e.name, e.data)
		} else if events.discard(func(reply *jsonrpc.Response) { fmt.Fprintf(&got, "too large: %v ", reply.ID.Raw()) }) != nil {
			break
		}
	}
	return fmt.Sprintf("%s@%s %v", &got, at.lastID, at.retry)
}

var streams = map[string]string{
	"\ufeffevent: endpoint\r\ndata: /x\r\n\r\n: hello\n\ndata:a\ndata\ndata:  b\n\n": "endpoint(/x) (a\n\n b) @ 0s",
	"id: 1\nretry: 500\n\nid: 2\ndata: {\"cut":                                       "@1 500ms",
	"data: a\rdata: b\r\ndata: c\n\rid: 1\r\r\ndata: d\r\r":                          "(a\nb\nc) (d) @1 0s",
	"id: 1\ndata: {}": "({}) @1 0s",
	"id: a\x00\nretry: -1\nevent: x\n\ndata: 1\n\n":                                                  "(1) @ 0s",
	"data: {\"result\":\"" + strings.Repeat("x", 9000) + "\",\r\ndata: \"id\":7}\r\n\r\ndata: 1\n\n": "too large: 7 (1) @ 0s",
	"data: {\"id\":7,\"result\":[\n" + strings.Repeat("data: 1,\n", 100) + "\ndata: 1\n\n":           "too large: 7 (1) @ 0s",
}

func TestEvents(t *testing.T) {
	for input, want := range streams {
		if got := parsed(strings.NewReader(input)); got != want {
			t.Errorf("%.80q\n got: %q\nwant: %q", input, got, want)
		}
	}
}

func FuzzEventsDoNotDependOnHowBytesArrive(f *testing.F) {
	for input := range streams {
		f.Add([]byte(input))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		if whole, trickled := parsed(bytes.NewReader(input)), parsed(iotest.OneByteReader(bytes.NewReader(input))); whole != trickled {
			t.Errorf("at once: %q\nbyte by byte: %q", whole, trickled)
		}
	})
}

func FuzzEventIsReadAsItWasWritten(f *testing.F) {
	f.Add("message", "{}", "7", false)
	f.Add("", " a\n\n:b\ndata: c\n", " ", true)
	f.Fuzz(func(t *testing.T, name, data, id string, crlf bool) {
		if strings.ContainsFunc(name+id, unicode.IsControl) || strings.Contains(data, "\r") || data == "" || len(name+data+id) > 40 {
			t.Skip("it cannot be framed, does not fit, or has an id that no header could carry")
		}
		event := "event: " + name + "\n: a comment\nid: " + id + "\ndata: " + strings.ReplaceAll(data, "\n", "\ndata: ") + "\n\n"
		if crlf {
			event = strings.ReplaceAll(event, "\n", "\r\n")
		}
		one := fmt.Sprintf("%s(%s) ", name, data)
		if got, want := parsed(strings.NewReader(event+event)), one+one+"@"+id+" 0s"; got != want {
			t.Errorf("%q twice\n got: %q\nwant: %q", event, got, want)
		}
	})
}
