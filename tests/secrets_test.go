package tests

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// No secret leaks.

// A transcript gathers all that a host might show or store.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (w *transcript) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(p)
}

func (w *transcript) has(t *testing.T, want bool, words ...string) {
	t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, word := range words {
		if strings.Contains(w.text.String(), word) != want {
			t.Errorf("holding %q is not %v of:\n%s", word, want, w.text.String())
		}
	}
}

func TestCredentialsAndArgumentsStayOutOfAllThatIsShown(t *testing.T) {
	t.Setenv("HOSTS_TOKEN", "from-the-host")
	var seen transcript
	p, stdio := newProcess(t, chaos.Script{Banner: "key is s3cr3t-literal"})
	stdio.Env["API_KEY"], stdio.EnvFrom = "s3cr3t-literal", map[string]string{"OTHER": "HOSTS_TOKEN"}
	sup := newSupervisor(t, supervisor.Options{Logger: zerolog.New(&seen)})
	events := sup.Events(t.Context())
	server := supervisor.Server{Name: "chaos", Transport: stdio, Policy: supervisor.Policy{MaxMessageBytes: 1 << 16}}
	r := add(t, sup, server, p.Server)
	fmt.Fprintf(&seen, "%v %+v %#v\n", server, server, server)

	fmt.Fprintln(&seen, r.call(t.Context(), chaos.Read, "a", "stderr using s3cr3t-literal and from-the-host", "crash").err)
	for _, step := range []string{"truncate", "undecodable", "big 1MiB"} {
		fmt.Fprintln(&seen, r.call(t.Context(), chaos.Read, "private-argument", step).err)
	}
	fmt.Fprintf(&seen, "%+v\n", r.Status())
	must(t, sup.Close(t.Context()))
	for event := range events {
		fmt.Fprintf(&seen, "%+v\n", event)
	}
	seen.has(t, false, "s3cr3t-literal", "from-the-host", "private-argument")
	seen.has(t, true, "using *** and ***", "key is ***", `"message":"server down"`, `"library":"protoactor"`)
}

func TestDeadLettersAreNotLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen transcript
		r, a := withActor(t, chaos.Modern, slog.NewJSONHandler(&seen, nil))
		must(t, r.sup.Close(t.Context()))
		a.send(toolCall("private-argument"))
		r.call(t.Context(), chaos.Act, "private-argument").failed(t, messages.NotSent, messages.ErrClosed)
		synctest.Wait()
		seen.has(t, false, "DeadLetter")
	})
}

func TestInvalidAnswerIsNotQuoted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{}, supervisor.Policy{}).ready()
		err := r.call(asking(t.Context(), func(context.Context, *mcp.ElicitParams) (*mcp.ElicitResult, error) {
			return accept([]string{"hunter2"}), nil
		}), chaos.Act, "a", "ask").err
		mentions(t, err, "/properties/answer", "keyword type")
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Error(err)
		}
	})
}
