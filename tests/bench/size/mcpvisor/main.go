// Mcpvisor calls one tool with mcpvisor, over stdio or HTTP. The benchmark builds it
// to weigh it. It starts no goroutine of its own.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: mcpvisor COMMAND|URL TOOL")
	}
	result, err := call(context.Background(), os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Content)
}

func call(ctx context.Context, server, tool string) (*mcp.CallToolResult, error) {
	var via transport.Transport = transport.Stdio{Command: server}
	if strings.Contains(server, "://") {
		via = transport.HTTP{URL: server}
	}
	sup, err := supervisor.New(supervisor.Options{})
	if err != nil {
		return nil, err
	}
	defer sup.Close(ctx)
	session, err := sup.Add(supervisor.Server{Name: "server", Transport: via})
	if err != nil {
		return nil, err
	}
	return session.CallTool(ctx, &mcp.CallToolParams{Name: tool})
}
