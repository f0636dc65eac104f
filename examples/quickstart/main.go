// Quickstart lists the current directory through a supervised server. It needs npx.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

func main() {
	sup, err := supervisor.New(supervisor.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer sup.Close(context.Background())

	files, err := sup.Add(supervisor.Server{
		Name:      "files",
		Transport: transport.Stdio{Command: "npx", Args: []string{"-y", "@modelcontextprotocol/server-filesystem", "."}},
	})
	if err != nil {
		log.Print(err)
		return
	}

	// Kill the server at any point: it is restarted, and a read is sent again.
	result, err := files.CallTool(context.Background(), &mcp.CallToolParams{
		Name:      "list_directory",
		Arguments: map[string]any{"path": "."},
	})
	if failed, ok := errors.AsType[*messages.CallError](err); ok {
		log.Print(failed.Delivery, ": ", failed) // not sent, unknown or answered
		return
	}
	fmt.Println(result.Content[0].(*mcp.TextContent).Text)
}
