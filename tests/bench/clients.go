package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strconv"
	"sync/atomic"

	mcpgoclient "github.com/mark3labs/mcp-go/client"
	mcpgotransport "github.com/mark3labs/mcp-go/client/transport"
	mcpgo "github.com/mark3labs/mcp-go/mcp"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// A library is one of the clients that are compared, and a column of the table.
type library int

const (
	mcpvisor library = iota
	goSDK
	mcpGo
	raw
	libraries = iota
)

func (l library) String() string { return [...]string{"mcpvisor", "go-sdk", "mcp-go", "raw"}[l] }

// A client is one session of any library.
type client interface {
	// call calls a tool with one argument, and returns the text of its result.
	call(ctx context.Context, tool, text string) (string, error)
	close()
}

var errNotText = errors.New("the result is not one block of text")

// A host opens sessions, and holds what they share.
type host struct {
	sup   *supervisor.Supervisor
	sdk   *mcp.Client
	pool  *http.Client // of all but mcpvisor, which has its own default
	added atomic.Int64
}

func newHost() (*host, error) {
	sup, err := supervisor.New(supervisor.Options{})
	return &host{
		sup:  sup,
		sdk:  mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil),
		pool: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 128}},
	}, err
}

func (h *host) close() {
	_ = h.sup.Close(context.Background())
	h.pool.CloseIdleConnections()
}

// connect returns a session that is ready, and speaks the server's version.
func (h *host) connect(ctx context.Context, who library, at endpoint, policy supervisor.Policy) (c client, err error) {
	var version string
	switch who {
	case mcpvisor:
		c, version, err = h.connectSupervised(ctx, at, policy)
	case goSDK:
		c, version, err = h.connectSDK(ctx, at)
	case mcpGo:
		c, version, err = h.connectMCPGo(ctx, at)
	case raw:
		c, version, err = h.connectRaw(ctx, at)
	}
	if err != nil {
		return nil, fmt.Errorf("connecting %s: %w", who, err)
	}
	if version != at.Server.Version {
		c.close()
		return nil, fmt.Errorf("%s speaks %s, not %s", who, version, at.Server.Version)
	}
	return c, nil
}

// closeAll closes the sessions that were opened. The others are nil.
func closeAll(sessions []client) {
	_ = each(len(sessions), 16, func(i int) error {
		if sessions[i] != nil {
			sessions[i].close()
		}
		return nil
	})
}

// callSDK serves mcpvisor and go-sdk alike, whose method is the same.
func callSDK(ctx context.Context, callTool func(context.Context, *mcp.CallToolParams) (*mcp.CallToolResult, error), tool, text string) (string, error) {
	result, err := callTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: map[string]any{"text": text}})
	if err != nil {
		return "", err
	}
	if len(result.Content) == 1 {
		if block, ok := result.Content[0].(*mcp.TextContent); ok {
			return block.Text, nil
		}
	}
	return "", errNotText
}

type supervised struct {
	*supervisor.Session
	sup *supervisor.Supervisor
}

// add returns a supervised session without waiting for it.
func (h *host) add(at endpoint, policy supervisor.Policy) (supervised, error) {
	var via transport.Transport = transport.Stdio{Command: self, Args: at.Server.args()}
	if at.URL != "" {
		via = transport.HTTP{URL: at.URL}
	}
	name := "server-" + strconv.FormatInt(h.added.Add(1), 10)
	session, err := h.sup.Add(supervisor.Server{Name: name, Transport: via, Policy: policy})
	return supervised{session, h.sup}, err
}

func (h *host) connectSupervised(ctx context.Context, at endpoint, policy supervisor.Policy) (client, string, error) {
	s, err := h.add(at, policy)
	if err == nil {
		err = s.WaitReady(ctx)
	}
	if err != nil {
		return nil, "", err
	}
	return s, s.Status().Protocol, nil
}

func (s supervised) call(ctx context.Context, tool, text string) (string, error) {
	return callSDK(ctx, s.CallTool, tool, text)
}

func (s supervised) close() { _ = s.sup.Remove(context.Background(), s.Name()) }

type sdkClient struct{ *mcp.ClientSession }

func (h *host) connectSDK(ctx context.Context, at endpoint) (client, string, error) {
	var via mcp.Transport = &mcp.StreamableClientTransport{Endpoint: at.URL, HTTPClient: h.pool}
	if at.URL == "" {
		via = &mcp.CommandTransport{Command: exec.Command(self, at.Server.args()...)}
	}
	session, err := h.sdk.Connect(ctx, via, nil)
	if err != nil {
		return nil, "", err
	}
	return sdkClient{session}, session.InitializeResult().ProtocolVersion, nil
}

func (c sdkClient) call(ctx context.Context, tool, text string) (string, error) {
	return callSDK(ctx, c.CallTool, tool, text)
}

func (c sdkClient) close() { _ = c.Close() }

type mcpGoClient struct{ *mcpgoclient.Client }

func (h *host) connectMCPGo(ctx context.Context, at endpoint) (_ client, _ string, err error) {
	var c mcpGoClient
	if at.URL == "" {
		c.Client, err = mcpgoclient.NewStdioMCPClient(self, nil, at.Server.args()...)
	} else if c.Client, err = mcpgoclient.NewStreamableHttpClient(at.URL, mcpgotransport.WithHTTPBasicClient(h.pool)); err == nil {
		err = c.Start(ctx)
	}
	if err != nil {
		return nil, "", err
	}
	result, err := c.Initialize(ctx, mcpgo.InitializeRequest{Params: mcpgo.InitializeParams{
		ClientInfo: mcpgo.Implementation{Name: "bench", Version: "1"},
	}})
	if err != nil {
		c.close()
		return nil, "", err
	}
	return c, result.ProtocolVersion, nil
}

func (c mcpGoClient) call(ctx context.Context, tool, text string) (string, error) {
	result, err := c.CallTool(ctx, mcpgo.CallToolRequest{Params: mcpgo.CallToolParams{Name: tool, Arguments: map[string]any{"text": text}}})
	if err != nil {
		return "", err
	}
	if len(result.Content) == 1 {
		if block, ok := mcpgo.AsTextContent(result.Content[0]); ok {
			return block.Text, nil
		}
	}
	return "", errNotText
}

func (c mcpGoClient) close() { _ = c.Close() }
