// Quickstart lists the current directory through a supervised server. It needs npx.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/catalog"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	sup, err := supervisor.New(supervisor.Options{})
	if err != nil {
		return err
	}
	defer sup.Close(ctx)

	files, err := sup.Add(supervisor.Server{
		Name:      "files",
		Transport: transport.Stdio{Command: "npx", Args: []string{"-y", "@modelcontextprotocol/server-filesystem", "."}},
	})
	if err != nil {
		return err
	}

	// Kill the server at any point: it is restarted, and a read is sent again.
	result, err := files.CallTool(ctx, &mcp.CallToolParams{Name: "list_directory", Arguments: map[string]any{"path": "."}})
	if err != nil {
		return err // a *messages.CallError: not sent, may have run, or answered with an error
	}
	fmt.Println(catalog.Render(result, 0))
	return nil
}
