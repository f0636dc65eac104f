// Host runs the snippets of docs/migrating.md against server-everything, whose
// command is its argument. The install test builds it in a module of its own.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/catalog"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

var host = &mcp.Implementation{Name: "host", Version: "1"}

func main() {
	ctx, command := context.Background(), os.Args[1]
	if err := errors.Join(before(ctx, command), after(ctx, command)); err != nil {
		log.Fatal(err)
	}
}

func before(ctx context.Context, command string) error {
	client := mcp.NewClient(host, &mcp.ClientOptions{
		ElicitationHandler: func(ctx context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return ask(ctx, r.Params)
		},
	})
	session, err := client.Connect(ctx, &mcp.CommandTransport{Command: exec.Command(command)}, nil)
	if err != nil {
		return err
	}
	defer session.Close()

	return use(ctx, session)
}

func after(ctx context.Context, command string) error {
	sup, err := supervisor.New(supervisor.Options{Client: host})
	if err != nil {
		return err
	}
	defer sup.Close(context.Background())
	go follow(sup.Events(ctx))

	session, err := sup.Add(supervisor.Server{
		Name:      "everything",
		Transport: transport.Stdio{Command: command, InheritEnv: true},
		Policy:    supervisor.Policy{MaxInFlight: 8},
	})
	if err != nil {
		return err
	}
	ctx = supervisor.WithRequester(ctx, supervisor.Requester{Elicit: ask})

	return use(ctx, session)
}

func follow(events <-chan messages.Event) {
	for event := range events {
		switch e := event.(type) {
		case *messages.ListChanged:
			log.Printf("%q has new %s: %q", e.Server, e.List, e.Added)
		case *messages.StateChanged:
			log.Printf("%q is %s in generation %d", e.Server, e.State, e.Generation)
		}
	}
}

func ask(context.Context, *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": "from the host"}}, nil
}

type caller interface {
	CallTool(context.Context, *mcp.CallToolParams) (*mcp.CallToolResult, error)
}

func use(ctx context.Context, session caller) error {
	params := &mcp.CallToolParams{Name: "trigger-elicitation-request"}
	result, err := session.CallTool(ctx, params)
	if failed, ok := errors.AsType[*messages.CallError](err); ok && failed.Delivery == messages.Unknown {
		log.Print("check its effect before you repeat it")
	}
	if err != nil {
		return err
	}
	fmt.Println(catalog.Render(result, 0))
	return nil
}
