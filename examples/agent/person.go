package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/supervisor"
)

// A person is whoever sits at the terminal.
type person struct {
	screen *log.Logger
	lines  <-chan string
	// asking keeps the questions of parallel calls from sharing the keyboard.
	asking sync.Mutex
}

// newPerson reads the keyboard on a goroutine, until it ends, because a read
// cannot be interrupted when a question is withdrawn.
func newPerson(keyboard io.Reader, screen io.Writer) *person {
	lines := make(chan string)
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(keyboard); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	return &person{screen: log.New(screen, "", 0), lines: lines}
}

func (p *person) tell(format string, args ...any) {
	p.screen.Print(printable(fmt.Sprintf(format, args...)))
}

// read returns the next line, unless the keyboard has ended or the question is withdrawn.
func (p *person) read(ctx context.Context) (line string, ok bool) {
	select {
	case line, ok = <-p.lines:
	case <-ctx.Done():
		p.tell("The question was withdrawn.")
	}
	return line, ok
}

// ask puts a server's question. The supervisor fills in defaults, and checks the answer.
func (p *person) ask(ctx context.Context, q *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	var form struct {
		Properties map[string]struct{ Type, Description string }
	}
	schema, err := json.Marshal(q.RequestedSchema)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(schema, &form); err != nil {
		return nil, err
	}

	p.asking.Lock()
	defer p.asking.Unlock()
	p.tell("%s asks: %s", supervisor.AskedBy(ctx), q.Message)
	if q.URL != "" {
		p.tell("If you trust this address, finish there first: %s", q.URL)
	}
	p.tell("Go on? [y/N]")
	if line, _ := p.read(ctx); line != "y" {
		return &mcp.ElicitResult{Action: "decline"}, nil
	}

	content := map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(form.Properties)) {
		field := form.Properties[name]
		p.tell("%s (%s) %s", name, field.Type, field.Description)
		switch line, ok := p.read(ctx); {
		case !ok:
			return &mcp.ElicitResult{Action: "cancel"}, nil
		case line == "":
		case field.Type != "string" && json.Valid([]byte(line)):
			content[name] = json.RawMessage(line)
		default:
			content[name] = line
		}
	}
	return &mcp.ElicitResult{Action: "accept", Content: content}, nil
}

// printable keeps what a server or a model wrote from commanding the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
