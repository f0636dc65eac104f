// Agent gives a model the tools of the servers in a config file, and sets it a task.
//
//	go run ./examples/agent -config .mcp.json -url http://127.0.0.1:8080/v1 -model NAME 'Add 2 and 3.'
//
// The model is any that speaks OpenAI's chat completions. OPENAI_BASE_URL and
// OPENAI_MODEL stand in for the flags, and OPENAI_API_KEY is sent if it is set.
// The model may call every tool without asking, so list only servers that you
// would trust it with.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/mcpvisor/mcpvisor/config"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

func main() {
	log.SetFlags(0)
	m := model{key: os.Getenv("OPENAI_API_KEY")}
	path := flag.String("config", "", "the `file` that lists the servers, such as .mcp.json")
	flag.StringVar(&m.url, "url", os.Getenv("OPENAI_BASE_URL"), "the model's base `URL`, which usually ends in /v1")
	flag.StringVar(&m.name, "model", os.Getenv("OPENAI_MODEL"), "the model's `name`")
	flag.Parse()
	if *path == "" || m.url == "" || m.name == "" || flag.NArg() == 0 {
		log.Print("usage: agent -config FILE -url URL -model NAME TASK")
		flag.PrintDefaults()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	answer, err := run(ctx, *path, m, newPerson(os.Stdin, os.Stderr), strings.Join(flag.Args(), " "))
	stop()
	if err != nil {
		log.Fatal(printable(err.Error()))
	}
	fmt.Println(printable(answer))
}

// run starts the servers, has the model do the task, and stops them.
func run(ctx context.Context, path string, m model, p *person, task string) (answer string, err error) {
	file, err := config.Load(path, config.Options{})
	if err != nil {
		return "", err
	}
	for _, problem := range file.Problems() {
		p.tell("%v", problem)
	}

	sup, err := supervisor.New(supervisor.Options{})
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, sup.Close(context.Background())) }()
	if err := sup.Apply(ctx, file.Servers()); err != nil {
		return "", err
	}

	// A server that is late is left out for now, and joins the catalog when it is up.
	starting, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if _, err := sup.Discover(starting); err != nil {
		p.tell("going on without: %v", err)
	}

	a := agent{sup: sup, model: m, person: p, generations: map[string]uint64{}}
	return a.do(ctx, task)
}
