// Mcpgo calls one tool with mcp-go, over stdio or HTTP. The benchmark builds it
// to weigh it. It starts no goroutine of its own.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/mcp"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: mcpgo COMMAND|URL TOOL")
	}
	result, err := call(context.Background(), os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Content)
}

func call(ctx context.Context, server, tool string) (*mcp.CallToolResult, error) {
	var session *client.Client
	var err error
	if !strings.Contains(server, "://") {
		session, err = client.NewStdioMCPClient(server, nil)
	} else if session, err = client.NewStreamableHttpClient(server); err == nil {
		err = session.Start(ctx)
	}
	if err != nil {
		return nil, err
	}
	defer session.Close()
	if _, err := session.Initialize(ctx, mcp.InitializeRequest{}); err != nil {
		return nil, err
	}
	return session.CallTool(ctx, mcp.CallToolRequest{Params: mcp.CallToolParams{Name: tool}})
}
