package chaos_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
)

// A client that blindly sends a failed call again repeats its side effect, and
// the ledger shows it.
func Example() {
	ctx := context.Background()
	server := chaos.NewMemory(chaos.Script{})
	client := mcp.NewClient(&mcp.Implementation{Name: "host"}, nil)
	pay := &mcp.CallToolParams{Name: chaos.Act, Arguments: chaos.Args("pay", "run", "once crash")}

	for range 2 {
		stdio := server.Start()
		session, err := client.Connect(ctx, &mcp.IOTransport{Reader: stdio, Writer: stdio}, nil)
		if err != nil {
			log.Fatal(err)
		}
		_, err = session.CallTool(ctx, pay)
		fmt.Println("answered:", err == nil)
		session.Close()
	}
	fmt.Println("ran:", server.Ledger().Runs("pay"))
	// Output:
	// answered: false
	// answered: true
	// ran: 2
}

// The program's main or TestMain must begin with chaos.Main().
func ExampleProcess() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "chaos")
	if err != nil {
		log.Fatal(err)
	}
	server, err := chaos.NewProcess(dir, chaos.Script{Era: chaos.Legacy, FailStarts: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	client := mcp.NewClient(&mcp.Implementation{Name: "host"}, nil)
	name, args := server.Command()
	for range 2 {
		session, err := client.Connect(ctx, &mcp.CommandTransport{Command: exec.Command(name, args...)}, nil)
		fmt.Println("connected:", err == nil)
		if err == nil {
			session.Close()
		}
	}
	fmt.Println(server.Ledger().Find(chaos.Entry{Kind: chaos.Fault}))
	// Output:
	// connected: false
	// connected: true
	// [fault incarnation=1 detail="fail-start"]
}

// The client knows nothing of this package. It reconnects and tries again after
// any failure, and so pays twice.
func ExampleScenario() {
	scenario, err := chaos.Lookup("crash-after-effect")
	if err != nil {
		log.Fatal(err)
	}
	server := chaos.NewMemory(scenario.Script)

	ctx := context.Background()
	client := mcp.NewClient(&mcp.Implementation{Name: "host"}, nil)
	for range 3 {
		stdio := server.Start()
		session, err := client.Connect(ctx, &mcp.IOTransport{Reader: stdio, Writer: stdio}, nil)
		if err != nil {
			log.Fatal(err)
		}
		_, err = session.CallTool(ctx, &mcp.CallToolParams{Name: "act", Arguments: map[string]int{"pay": 100}})
		session.Close()
		if err == nil {
			break
		}
	}

	for _, entry := range server.Ledger().Find(chaos.Entry{Kind: chaos.Run}) {
		fmt.Println(entry)
	}
	// Output:
	// run incarnation=1 id="act-db4492b783b7"
	// run incarnation=2 id="act-db4492b783b7"
}
