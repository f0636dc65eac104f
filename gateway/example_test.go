package gateway_test

import (
	"context"
	"fmt"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/gateway"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// A plain SDK client goes on through its server's crash.
func ExampleGateway_Transport() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	sup, err := supervisor.New(supervisor.Options{})
	check(err)
	defer sup.Close(ctx)
	faulty := chaos.NewMemory(chaos.Script{})
	_, err = sup.Add(supervisor.Server{Name: "faulty", Transport: transport.Func(func(context.Context) (mcp.Transport, error) {
		pipe := faulty.Start()
		return &mcp.IOTransport{Reader: pipe, Writer: pipe}, nil
	})})
	check(err)

	g, err := gateway.New(sup, gateway.Options{})
	check(err)
	defer g.Close(ctx)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "host"}, nil).Connect(ctx, g.Transport(), nil)
	check(err)
	defer session.Close()

	for _, arguments := range []map[string]any{chaos.Args("first", "crash"), chaos.Args("second")} {
		result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "mcp__faulty__act", Arguments: arguments})
		check(err)
		fmt.Printf("%.21s\n", result.Content[0].(*mcp.TextContent).Text)
	}
	// Output:
	// The call may have run
	// done second
}
