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
	}
	for _, problem := range file.Problems() {
		fmt.Println("line", problem.Line, problem.Key)
	}
	// file.Servers() is what supervisor.Supervisor.Apply takes.

	// Output:
	// files true
	// wiki false
	// line 4 mcpServers.wiki.callTimeout
}
