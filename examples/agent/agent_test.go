package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mcpvisor/mcpvisor/chaos"
)

func TestMain(m *testing.M) {
	chaos.Main()
	os.Exit(m.Run())
}

// A rig is a config file with one chaos server, and a mock model.
type rig struct {
	*testing.T
	ctx    context.Context
	config string
	ledger *chaos.Ledger
	// last is the model's latest request, and screen what the person saw.
	last   request
	screen strings.Builder
}

func newRig(t *testing.T) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx, config: filepath.Join(t.TempDir(), "mcpvisor.json")}
	server, err := chaos.NewProcess(t.TempDir(), chaos.Script{})
	r.must(err)
	r.ledger = server.Ledger()
	command, args := server.Command()
	r.must(os.WriteFile(r.config, fmt.Appendf(nil,
		`{"mcpServers": {"chaos": {"command": %s, "args": %s, "maxInFlight": 2}, "broken": {}}}`,
		r.json(command), r.json(args)), 0o600))
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) json(value any) string {
	text, err := json.Marshal(value)
	r.must(err)
	return string(text)
}

// call is a model's call of a chaos tool, as it is on the wire.
func (r *rig) call(tool, id string, steps ...string) string {
	return fmt.Sprintf(`{"id": %q, "type": "function", "function": {"name": "mcp__chaos__%s", "arguments": %s}}`,
		id, tool, r.json(r.json(chaos.Args(id, steps...))))
}

// run has the person type keys, and the model make each turn's calls and then finish.
func (r *rig) run(keys string, turns ...string) {
	r.Helper()
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, post *http.Request) {
		r.last = request{}
		err := json.NewDecoder(post.Body).Decode(&r.last)
		switch {
		case err != nil || post.URL.Path != "/v1/chat/completions" || post.Header.Get("Authorization") != "Bearer key" || r.last.Model != "mock":
			http.Error(w, "not the request that was expected", http.StatusBadRequest)
		case len(turns) == 0:
			fmt.Fprint(w, `{"choices": [{"message": {"role": "assistant", "content": "finished"}}]}`)
		default:
			fmt.Fprintf(w, `{"choices": [{"message": {"role": "assistant", "content": null, "tool_calls": [%s]}}]}`, turns[0])
			turns = turns[1:]
		}
	}))
	defer mock.Close()
	answer, err := run(r.ctx, r.config, model{mock.URL + "/v1", "mock", "key"}, newPerson(strings.NewReader(keys), &r.screen), "task")
	r.must(err)
	r.contains(answer, "finished")
}

// heard returns what the model was told about a call, or for "" in its own right.
func (r *rig) heard(id string) (text string) {
	for _, m := range r.last.Messages {
		if m.ToolCallID == id {
			text += m.Content
		}
	}
	return text
}

func (r *rig) contains(text, want string) {
	r.Helper()
	if !strings.Contains(text, want) {
		r.Errorf("%q lacks %q", text, want)
	}
}

func TestModelGetsTheToolsOfTheUsableServers(t *testing.T) {
	r := newRig(t)
	r.run("")
	var names []string
	for _, tool := range r.last.Tools {
		names = append(names, tool.Function.Name)
		r.contains(string(tool.Function.Parameters), `"properties"`)
	}
	if want := []string{"mcp__chaos__act", "mcp__chaos__put", "mcp__chaos__read"}; !slices.Equal(names, want) {
		t.Errorf("the model got %q, want %q", names, want)
	}
	r.contains(r.screen.String(), "mcpServers.broken")
}

func TestParallelCallsSurviveAKillAndOnlyTheSafeOneIsSentAgain(t *testing.T) {
	r := newRig(t)
	killed := make(chan error, 1)
	go func() { killed <- r.killAfterRuns(2) }()
	// Neither call ends by itself, so both run only if they overlap.
	r.run("", r.call(chaos.Read, "safe", "run", "once hang")+","+r.call(chaos.Act, "unsafe", "run", "once hang"))
	r.must(<-killed)

	r.contains(r.heard("safe"), "done safe")
	r.contains(r.heard("unsafe"), "may have run")
	r.contains(r.heard(""), `"chaos" was restarted`)
	if runs := r.ledger.Runs("unsafe"); runs != 1 {
		t.Errorf("the unsafe call ran %d times", runs)
	}
}

func (r *rig) killAfterRuns(n int) error {
	entry, err := r.ledger.WaitN(r.ctx, n, chaos.Entry{Kind: chaos.Run})
	if err != nil {
		return err
	}
	process, err := os.FindProcess(entry.PID)
	if err != nil {
		return err
	}
	return process.Kill()
}

func TestPersonAnswersAQuestion(t *testing.T) {
	for _, c := range []struct{ name, step, keys, shown, heard string }{
		{"accepted", "ask", "y\nblue\n", "answer (string)", "accept blue"},
		{"declined", "ask", "n\n", "chaos asks: q:", "decline"},
		{"nobody there", "ask", "", "chaos asks: q:", "decline"},
		{"left halfway", "ask", "y\n", "answer (string)", "cancel"},
		{"address", "ask-url", "y\n", "finish there first: http", "accept"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			r.run(c.keys, r.call(chaos.Act, "q", c.step))
			r.contains(r.screen.String(), c.shown)
			r.contains(r.heard("q"), "done q\n"+c.heard)
			if strings.Contains(r.heard(""), "restarted") {
				t.Error("the model was told of a restart, and there was none")
			}
		})
	}
}

func TestModelHearsOfItsMistakes(t *testing.T) {
	r := newRig(t)
	r.run("", r.call("missing", "tool"), `{"id": "json", "function": {"name": "mcp__chaos__act", "arguments": "{\u001b[2J"}}`)
	r.contains(r.heard("tool"), "not sent")
	r.contains(r.heard("json"), "not sent")
	r.contains(r.screen.String(), "{\uFFFD[2J")
}

func TestModelsRefusalIsReported(t *testing.T) {
	r := newRig(t)
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "no such model", http.StatusNotFound)
	}))
	defer mock.Close()
	_, err := run(r.ctx, r.config, model{url: mock.URL}, newPerson(strings.NewReader(""), io.Discard), "task")
	r.contains(fmt.Sprint(err), "404 Not Found: no such model")
}
