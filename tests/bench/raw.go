package main

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/segmentio/encoding/json"
)

// A rawClient is the floor: it writes a request from a template and decodes the
// reply, and does nothing else. It relies on the server to answer in order.
type rawClient struct {
	// exchange sends a message, and decodes the reply unless into is nil.
	exchange func(ctx context.Context, message []byte, into *rawReply) error
	stop     func()
	meta     string // what each request's params begin with
	ids      atomic.Int64
}

type rawReply struct {
	Result struct {
		ProtocolVersion   string   `json:"protocolVersion"`
		SupportedVersions []string `json:"supportedVersions"`
		Content           []struct {
			Text string `json:"text"`
		} `json:"content"`
	} `json:"result"`
}

func (h *host) connectRaw(ctx context.Context, at endpoint) (client, string, error) {
	c := &rawClient{exchange: rawHTTP{h.pool, at}.exchange, stop: func() {}}
	if at.URL == "" {
		process, err := startChild(at.Server.args())
		if err != nil {
			return nil, "", err
		}
		c.exchange, c.stop = (&rawPipe{child: process}).exchange, process.close
	}
	version, err := c.handshake(ctx, at.Server.Version)
	if err != nil {
		c.close()
	}
	return c, version, err
}

func (c *rawClient) handshake(ctx context.Context, version string) (string, error) {
	var reply rawReply
	if version == modern {
		meta := `"_meta":{"io.modelcontextprotocol/protocolVersion":"` + modern + `","io.modelcontextprotocol/clientCapabilities":{}}`
		c.meta = meta + ","
		err := c.exchange(ctx, []byte(`{"jsonrpc":"2.0","id":0,"method":"server/discover","params":{`+meta+"}}\n"), &reply)
		if err != nil || len(reply.Result.SupportedVersions) == 0 {
			return "", err
		}
		return reply.Result.SupportedVersions[0], nil
	}
	err := c.exchange(ctx, []byte(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"`+legacy+
		`","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}`+"\n"), &reply)
	if err == nil {
		err = c.exchange(ctx, []byte(`{"jsonrpc":"2.0","method":"notifications/initialized"}`+"\n"), nil)
	}
	return reply.Result.ProtocolVersion, err
}

func (c *rawClient) call(ctx context.Context, tool, text string) (string, error) {
	message := strconv.AppendInt(append(make([]byte, 0, 320), `{"jsonrpc":"2.0","id":`...), c.ids.Add(1), 10)
	message = append(append(message, `,"method":"tools/call","params":{`...), c.meta...)
	message = append(append(append(message, `"name":"`...), tool...), `","arguments":{"text":`...)
	message = append(json.AppendEscape(message, text, 0), "}}}\n"...)
	var reply rawReply
	if err := c.exchange(ctx, message, &reply); err != nil {
		return "", err
	}
	if len(reply.Result.Content) != 1 {
		return "", errNotText
	}
	return reply.Result.Content[0].Text, nil
}

func (c *rawClient) close() { c.stop() }

// A rawPipe has no goroutine: callers read in the order in which they wrote.
type rawPipe struct {
	*child
	writing sync.Mutex
	last    chan struct{} // closed when the latest writer has read its reply
	buffer  []byte        // belongs to the caller whose turn it is to read
}

func (p *rawPipe) exchange(_ context.Context, message []byte, into *rawReply) error {
	done := make(chan struct{})
	defer close(done)
	p.writing.Lock()
	turn := p.last
	p.last = done
	_, err := p.in.Write(message)
	p.writing.Unlock()
	if turn != nil {
		<-turn
	}
	if err != nil || into == nil {
		return err
	}
	p.buffer = p.buffer[:0]
	for {
		part, err := p.out.ReadSlice('\n')
		p.buffer = append(p.buffer, part...)
		if err == nil {
			return json.Unmarshal(p.buffer, into)
		} else if err != bufio.ErrBufferFull { //nolint:errorlint // bufio does not wrap it
			return err
		}
	}
}

type rawHTTP struct {
	pool *http.Client
	at   endpoint
}

func (r rawHTTP) exchange(ctx context.Context, message []byte, into *rawReply) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, r.at.URL, bytes.NewReader(message))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json, text/event-stream")
	req.Header.Set("Mcp-Protocol-Version", r.at.Server.Version)
	response, err := r.pool.Do(req)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || into == nil {
		return err
	}
	return json.Unmarshal(bytes.TrimPrefix(body, []byte(eventHead)), into)
}
