package tests

import (
	"context"
	"os"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// asHost, followed by a chaos server's arguments, makes the test binary a host
// that starts that server, has it start a child, and waits to be killed.
const asHost = "serve-as-host"

func serveAsHost() {
	if len(os.Args) < 2 || os.Args[1] != asHost {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	sup, _ := supervisor.New(supervisor.Options{})
	session, _ := sup.Add(supervisor.Server{Name: "chaos", Transport: transport.Stdio{Command: os.Args[0], Args: os.Args[2:]}})
	_, _ = session.CallTool(ctx, &mcp.CallToolParams{Name: chaos.Act, Arguments: chaos.Args("a", "spawn", "hang")})
	cancel()
	os.Exit(1)
}
