// Gosdk calls one tool with go-sdk, over stdio or HTTP. The benchmark builds it
// to weigh it. It starts no goroutine of its own.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: gosdk COMMAND|URL TOOL")
	}
	result, err := call(context.Background(), os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Content)
}

func call(ctx context.Context, server, tool string) (*mcp.CallToolResult, error) {
	var via mcp.Transport = &mcp.CommandTransport{Command: exec.Command(server)}
	if strings.Contains(server, "://") {
		via = &mcp.StreamableClientTransport{Endpoint: server}
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "size", Version: "1"}, nil).Connect(ctx, via, nil)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	return session.CallTool(ctx, &mcp.CallToolParams{Name: tool})
}
