//go:build interop && unix

package interop

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/catalog"
	"github.com/mcpvisor/mcpvisor/transport"
)

// behind holds the servers behind the gateway: two legacy ones and a modern one.
var behind = []server{everything[0], python, conformance}

// starter notes its pid in the file $0 and becomes the server, unless the file $0.down exists.
const starter = `echo $$ >>"$0"; [ ! -e "$0.down" ] && exec "$@"`

// A visit is one client's connection to the program `mcpvisor serve`. When the
// test ends the client leaves, and the visit checks that no process is left.
type visit struct {
	t       *testing.T
	ctx     context.Context
	dir     string
	orders  chan order
	reports map[string]chan report // by kind
}

func startVisit(t *testing.T, client puppet, protocol string, overHTTP bool) *visit {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	v := &visit{t: t, ctx: ctx, dir: t.TempDir(), orders: make(chan order, 16), reports: map[string]chan report{}}
	for _, kind := range []string{"result", "tools", "progress", "question", "changed", "error"} {
		v.reports[kind] = make(chan report, 1000)
	}
	stderr, err := os.Create(filepath.Join(v.dir, "stderr"))
	must(t, err)
	t.Cleanup(func() { v.judgeRemains(stderr) })

	w := way{Protocol: protocol, Command: []string{cached(t, "mcpvisor"), "serve", "--config", v.writeConfig()}}
	if overHTTP {
		w = way{Protocol: protocol, URL: v.listen(w.Command, stderr)}
	}
	left := make(chan struct{})
	go func() {
		defer close(left)
		if err := client(ctx, w, stderr, v.orders, func(r report) { v.reports[r.Kind] <- r }); err != nil {
			v.reports["error"] <- report{Error: err.Error()}
		}
	}()
	t.Cleanup(func() {
		if close(v.orders); t.Failed() {
			cancel()
		}
		if <-left; len(v.reports["error"]) > 0 {
			t.Errorf("the client: %s", (<-v.reports["error"]).Error)
		}
	})
	return v
}

func (v *visit) writeConfig() string {
	servers := object{}
	for _, s := range behind {
		stdio := s.transport(v.t).(transport.Stdio)
		dir, err := filepath.Abs(stdio.Dir)
		must(v.t, err)
		servers[s.name] = object{"command": "sh", "args": append([]string{"-c", starter, v.pidFile(s), stdio.Command}, stdio.Args...), "cwd": dir}
	}
	text, err := json.Marshal(object{"mcpServers": servers})
	must(v.t, err)
	path := filepath.Join(v.dir, "mcpvisor.json")
	must(v.t, os.WriteFile(path, text, 0o600))
	return path
}

// listen runs the gateway until the test ends, and returns its URL.
func (v *visit) listen(command []string, stderr *os.File) string {
	address := "127.0.0.1:" + nextPort()
	gateway := exec.CommandContext(v.ctx, command[0], append(command[1:], "--listen", address)...)
	gateway.Stderr = stderr
	must(v.t, gateway.Start())
	v.t.Cleanup(func() {
		_ = gateway.Process.Signal(syscall.SIGTERM)
		if err := gateway.Wait(); err != nil && !v.t.Failed() {
			v.t.Errorf("the gateway, on SIGTERM: %v", err)
		}
	})
	v.until("the gateway listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return "http://" + address + "/mcp"
}

func (v *visit) judgeRemains(stderr *os.File) {
	must(v.t, stderr.Close())
	said, err := os.ReadFile(stderr.Name())
	must(v.t, err)
	if v.t.Failed() || strings.Contains(string(said), "DATA RACE") {
		v.t.Errorf("the stderr of the gateway and the client:\n%s", said)
		return
	}
	all := family{}
	for _, s := range behind {
		for _, pid := range v.pids(s) {
			all[pid] = true
		}
	}
	// A client may kill a gateway that it started, whose servers then end a moment later.
	v.until("no process is left", func() bool {
		table := processes(v.t)
		return len(table.below(os.Getpid()))+len(all.survivors(table)) == 0
	})
}

// until waits for something of which there is no event.
func (v *visit) until(what string, holds func() bool) {
	v.t.Helper()
	for tick := time.Tick(20 * time.Millisecond); !holds(); <-tick {
		if v.ctx.Err() != nil {
			v.t.Fatalf("it never came true that %s", what)
		}
	}
}

func (v *visit) pidFile(s server) string { return filepath.Join(v.dir, s.name) }

func (v *visit) pids(s server) (pids []int) {
	text, err := os.ReadFile(v.pidFile(s))
	must(v.t, err)
	for word := range strings.FieldsSeq(string(text)) {
		pid, err := strconv.Atoi(word)
		must(v.t, err)
		pids = append(pids, pid)
	}
	return pids
}

// kill sends a server SIGKILL, and returns once the gateway has noticed and starts another.
func (v *visit) kill(s server) {
	v.t.Helper()
	pids := v.pids(s)
	must(v.t, syscall.Kill(pids[len(pids)-1], syscall.SIGKILL))
	v.until(s.name+" is started again", func() bool { return len(v.pids(s)) > len(pids) })
}

func (v *visit) next(kind string) (r report) {
	v.t.Helper()
	select {
	case r = <-v.reports[kind]:
	case r = <-v.reports["error"]:
		v.t.Fatalf("awaiting %s, the client failed: %s", kind, r.Error)
	case <-v.ctx.Done():
		v.t.Fatalf("the client never saw %s", kind)
	}
	return r
}

func (v *visit) begin(s server, e exchange) {
	arguments := e.args
	if arguments == nil {
		arguments = object{}
	}
	v.orders <- order{Call: &mcp.CallToolParams{Name: catalog.Name(s.name, e.tool), Arguments: arguments}}
}

func (v *visit) answer(content object) {
	v.t.Helper()
	v.next("question")
	v.orders <- order{Answer: content}
}

// ends checks the next result. A call that succeeded has no verdict.
func (v *visit) ends(verdict, want string) {
	v.t.Helper()
	result := v.next("result").Result
	if got := verdictOf(result); got != verdict || result.IsError != (verdict != "") || !strings.Contains(text(result), want) {
		v.t.Fatalf("got %q with the verdict %q (isError %t), want %q with %q", text(result), got, result.IsError, want, verdict)
	}
}

func verdictOf(result *mcp.CallToolResult) string {
	verdict, _ := result.Meta["mcpvisor/delivery"].(string)
	return verdict
}

func (v *visit) lists(s server, tool string) bool {
	v.t.Helper()
	v.orders <- order{}
	return slices.ContainsFunc(v.next("tools").Tools, func(t *mcp.Tool) bool { return t.Name == catalog.Name(s.name, tool) })
}

// forget drops the reports of a kind that have come so far.
func (v *visit) forget(kind string) {
	for len(v.reports[kind]) > 0 {
		<-v.reports[kind]
	}
}
