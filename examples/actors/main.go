// Actors is a host built from protoactor actors. Each user is an actor that sends
// calls to a server's address, and gets their progress, questions and results as
// messages, so it never blocks. The server is a chaos server, told to ask and to
// crash: this program again, so nothing has to be installed.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/catalog"
	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// A user makes its calls one after another, and then stops.
type user struct {
	name, colour string
	calls        []*mcp.CallToolParams
	server       *actor.PID
	done         func()
}

func (u *user) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		u.next(ctx)
	case *messages.Progress:
		fmt.Printf("%s: progress %v of %v\n", u.name, m.Params.Progress, m.Params.Total)
	case *messages.Elicit:
		// Reply can also be kept, and called when a person has answered.
		fmt.Printf("%s: asked %q\n", u.name, m.Params.Message)
		m.Reply(&mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": u.colour}}, nil)
	case *messages.Result:
		u.report(m)
		u.next(ctx)
	case *actor.DeadLetterResponse: // the server has been removed
		ctx.Stop(ctx.Self())
	case *actor.Stopped:
		u.done()
	}
}

func (u *user) next(ctx actor.Context) {
	if len(u.calls) == 0 {
		ctx.Stop(ctx.Self())
		return
	}
	ctx.Request(u.server, &messages.Call{Params: u.calls[0]})
	u.calls = u.calls[1:]
}

func (u *user) report(result *messages.Result) {
	if failed, ok := errors.AsType[*messages.CallError](result.Err); ok {
		fmt.Printf("%s: %s failed, delivery %s\n", u.name, failed.Name, failed.Delivery)
		return
	}
	fmt.Printf("%s: got %q\n", u.name, catalog.Render(result.Value.(*mcp.CallToolResult), 0))
}

func main() {
	chaos.Main()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	dir, err := os.MkdirTemp("", "actors")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	process, err := chaos.NewProcess(dir, chaos.Script{})
	if err != nil {
		return err
	}
	command, args := process.Command()

	system := actor.NewActorSystem()
	defer system.Shutdown()
	sup, err := supervisor.New(supervisor.Options{ActorSystem: system})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sup.Close(context.Background())) }()
	session, err := sup.Add(supervisor.Server{Name: "chaos", Transport: transport.Stdio{Command: command, Args: args}})
	if err != nil {
		return err
	}

	var users sync.WaitGroup
	spawn := func(name, colour string, calls ...*mcp.CallToolParams) {
		users.Add(1)
		system.Root.Spawn(actor.PropsFromProducer(func() actor.Actor {
			return &user{name: name, colour: colour, calls: calls, server: session.PID(), done: users.Done}
		}))
	}
	// Each question goes to the user whose call caused it. After a crash the
	// read is sent again, and the act, which may have run, is not.
	spawn("reader", "blue", call(chaos.Read, "r1", "ask"), call(chaos.Read, "r2", "once crash"))
	spawn("writer", "green", call(chaos.Act, "w1", "progress 2"), call(chaos.Act, "w2", "run", "crash"), call(chaos.Act, "w3", "ask"))
	users.Wait()
	return nil
}

func call(tool, id string, steps ...string) *mcp.CallToolParams {
	return &mcp.CallToolParams{Name: tool, Arguments: chaos.Args(id, steps...)}
}
