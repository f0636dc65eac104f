package tests

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// Servers that go wrong in ways for which chaos has no step.

// A peer is the server's end of a connection, with no buffer in either direction.
type peer struct {
	in  *io.PipeReader
	out *io.PipeWriter
	id  json.RawMessage
	ctx context.Context
}

func (p *peer) say(member string) {
	_, _ = fmt.Fprintf(p.out, `{"jsonrpc":"2.0","id":%s,%s}`+"\n", p.id, member)
}

func (p *peer) die() { _, _ = p.in.Close(), p.out.Close() }

// handWritten is a small server. hook returns true if it has dealt with the message.
func handWritten(t *testing.T, modern bool, policy supervisor.Policy, hook func(p *peer, method string) bool) (*supervisor.Supervisor, *supervisor.Session) {
	sup := newSupervisor(t, supervisor.Options{})
	s, err := sup.Add(supervisor.Server{Name: "fake", Policy: policy, Transport: transport.Func(func(ctx context.Context) (mcp.Transport, error) {
		ir, iw := io.Pipe()
		or, ow := io.Pipe()
		go func() {
			p := &peer{in: ir, out: ow, ctx: ctx}
			defer p.die()
			for r := bufio.NewReader(ir); ; {
				line, err := r.ReadBytes('\n')
				if err != nil {
					return
				}
				var m struct {
					ID     json.RawMessage
					Method string
				}
				_ = json.Unmarshal(line, &m)
				if p.id = m.ID; hook(p, m.Method) || m.ID == nil || m.Method == "" {
					continue
				}
				caps := `"capabilities":{"tools":{},"resources":{}}`
				switch {
				case m.Method == "server/discover" && modern:
					p.say(`"result":{"resultType":"complete","supportedVersions":["2026-07-28"],` + caps + `}`)
				case m.Method == "server/discover":
					p.say(`"error":{"code":-32601,"message":"no"}`)
				case m.Method == "initialize":
					p.say(`"result":{"protocolVersion":"2025-11-25","serverInfo":{"name":"f","version":"1"},` + caps + `}`)
				case m.Method == "tools/list":
					p.say(`"result":{"tools":[{"name":"x","inputSchema":{"type":"object"}}]}`)
				default:
					p.say(`"result":{"content":[]}`)
				}
			}
		}()
		return &mcp.IOTransport{Reader: or, Writer: iw}, nil
	})})
	must(t, err)
	return sup, s
}

func errorOf[T any](_ T, err error) error { return err }

var toolX = &mcp.CallToolParams{Name: "x"}

func TestServerThatStopsReadingAfterTheHandshakeIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		sup, s := handWritten(t, false, supervisor.Policy{}, func(p *peer, m string) bool {
			if m == "notifications/initialized" {
				select {
				case <-release:
				case <-p.ctx.Done():
				}
			}
			return false
		})
		pass(time.Hour)
		if st := s.Status(); st.Generation == 1 && st.State == messages.Starting {
			t.Errorf("after 1h: %s, generation 1", st.State)
		}
		done := make(chan error, 1)
		go func() { done <- sup.Close(within(t, time.Second)) }()
		select {
		case err := <-done:
			must(t, err)
		case <-time.After(time.Hour):
			t.Error("Close(1s) has not returned after 1h")
		}
	})
}

func TestRefreshTimesOutThoughItsWriteIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s := handWritten(t, false, supervisor.Policy{}, func(p *peer, m string) bool {
			if m == "tools/call" {
				p.say(`"result":{"content":[]}`)
				<-p.ctx.Done()
			}
			return false
		})
		must(t, errorOf(s.CallTool(t.Context(), toolX)))
		began := time.Now()
		err := s.Refresh(t.Context())
		if time.Since(began) > time.Minute {
			t.Errorf("Refresh took %v: %v", time.Since(began), err)
		}
	})
}

func TestListingThatKillsTheServerCostsOnlyItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kills atomic.Int32
		_, s := handWritten(t, false, supervisor.Policy{}, func(p *peer, m string) bool {
			if m == "resources/list" {
				kills.Add(1)
				p.die()
				return true
			}
			return false
		})
		must(t, s.WaitReady(t.Context()))
		_, err := s.ListResources(within(t, time.Second), nil)
		failedWith(t, err, messages.Unknown, messages.ErrConnectionLost)
		pass(time.Hour)
		if _, err = s.CallTool(within(t, time.Minute), toolX); err != nil || kills.Load() > 3 {
			t.Errorf("1h later: %d kills, call: %v", kills.Load(), err)
		}
	})
}

func TestMalformedQuestionNeverRepeatsItsCall(t *testing.T) {
	for name, body := range map[string]string{
		"noParams":   `"result":{"resultType":"input_required","inputRequests":{"a":{"method":"elicitation/create"}}}`,
		"nullParams": `"result":{"resultType":"input_required","inputRequests":{"a":{"method":"elicitation/create","params":null}}}`,
		"nullEntry":  `"result":{"resultType":"input_required","inputRequests":{"a":null}}`,
		"nullURL":    `"error":{"code":-32042,"message":"x","data":{"elicitations":[null]}}`,
		"noURLs":     `"error":{"code":-32042,"message":"x","data":{"elicitations":[]}}`,
		"empty":      `"result":{"resultType":"input_required"}`,
	} {
		for _, modern := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/modern=", modern), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var n atomic.Int32
					_, s := handWritten(t, modern, supervisor.Policy{}, func(p *peer, m string) bool {
						if m == "tools/call" {
							n.Add(1)
							p.say(body)
						}
						return m == "tools/call"
					})
					_, err := s.CallTool(within(t, time.Minute), toolX)
					pass(3 * time.Second)
					if g := s.Status().Generation; err == nil || g != 1 || n.Load() > 1 || strings.Contains(fmt.Sprint(err), "panic") {
						t.Errorf("generation %d, sent %d times: %v", g, n.Load(), err)
					}
				})
			})
		}
	}
}

func TestStuckWriteIsNoticedThoughTheServerSpokeSince(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var first atomic.Bool
		_, s := handWritten(t, false, supervisor.Policy{}, func(p *peer, m string) bool {
			if m == "tools/call" && !first.Swap(true) {
				p.say(`"result":{"content":[]}`)
				time.Sleep(2 * time.Second)
				fmt.Fprintln(p.out, `{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"x"}}`)
				<-p.ctx.Done()
				return true
			}
			return false
		})
		must(t, errorOf(s.CallTool(t.Context(), toolX)))
		ann, cancel := context.WithCancel(answering(t.Context(), "ann"))
		time.AfterFunc(3*time.Second, cancel)
		failedWith(t, errorOf(s.CallTool(ann, toolX)), messages.Unknown, context.Canceled)
		var err error
		for range 30 {
			if _, err = s.CallTool(answering(within(t, 10*time.Minute), "bob"), toolX); err == nil {
				return
			}
		}
		t.Errorf("5h later: %s gen %d: %v", s.Status().State, s.Status().Generation, err)
	})
}

func TestRepliesJustBeforeTheEndAllArrive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 64
		var ids []string
		_, s := handWritten(t, true, supervisor.Policy{MaxInFlight: n}, func(p *peer, m string) bool {
			if m == "tools/call" {
				if ids = append(ids, `{"jsonrpc":"2.0","id":`+string(p.id)+`,"result":{"content":[]}}`+"\n"); len(ids) == n {
					all := strings.Join(ids, "")
					ids = nil
					fmt.Fprint(p.out, all)
					p.die()
				}
			}
			return m == "tools/call"
		})
		var lost atomic.Int32
		var last atomic.Value
		for range 50 {
			var wg sync.WaitGroup
			for range n {
				wg.Go(func() {
					if _, err := s.CallTool(t.Context(), toolX); err != nil {
						lost.Add(1)
						last.Store(err.Error())
					}
				})
			}
			wg.Wait()
			pass(time.Minute)
		}
		if lost.Load() > 0 {
			t.Errorf("%d of %d whole replies thrown away: %v", lost.Load(), 50*n, last.Load())
		}
	})
}

func TestTooManyBlocksAreRefusedBeforeTheyAreBuilt(t *testing.T) {
	body := `"result":{"content":[` + strings.Repeat("1,", 4<<20) + `1]}`
	_, s := handWritten(t, false, supervisor.Policy{}, func(p *peer, m string) bool {
		if m == "tools/call" {
			p.say(body)
		}
		return m == "tools/call"
	})
	var a, b runtime.MemStats
	runtime.ReadMemStats(&a)
	_, err := s.CallTool(t.Context(), toolX)
	runtime.ReadMemStats(&b)
	if mib := (b.TotalAlloc - a.TotalAlloc) >> 20; mib > 128 {
		t.Errorf("an 8 MiB reply allocated %d MiB: %v", mib, err)
	}
}
