package config_test

import (
	"fmt"
	"log"

	"github.com/mcpvisor/mcpvisor/config"
)

func ExampleLoad() {
	file, err := config.Load("testdata/example.json", config.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, entry := range file.Entries {
		fmt.Println(entry.Server.Name, entry.Enabled)
		if entry.Problem != nil {
			fmt.Println("line", entry.Problem.Line, entry.Problem.Key)
		}
	}
	// file.Servers() is what supervisor.Supervisor.Apply takes.

	// Output:
	// files true
	// wiki false
	// line 4 mcpServers.wiki.callTimeout
}
