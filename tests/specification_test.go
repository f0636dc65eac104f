package tests

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// Corners of the specification that few servers reach.

func TestEmptyCursorIsFollowedUnlessItMeansTheEnd(t *testing.T) {
	page := func(name, next string) string {
		return fmt.Sprintf(`"result":{"ttlMs":60000,"tools":[{"name":%q,"inputSchema":{"type":"object"}}],"nextCursor":%s}`, name, next)
	}
	for name, c := range map[string]struct {
		pages map[string]string // by cursor, as it is spelled
		want  string
	}{
		"a cursor":          {map[string]string{``: page("a", `""`), `""`: page("b", `"2"`), `"2"`: page("c", `null`)}, "abc"},
		"refused":           {map[string]string{``: page("a", `""`), `""`: `"error":{"code":-32602,"message":"no"}`}, "a"},
		"the only page":     {map[string]string{``: page("a", `""`), `""`: page("a", `""`)}, "a"},
		"the first of some": {map[string]string{``: page("a", `"1"`), `"1"`: page("b", `""`), `""`: page("a", `"fresh"`)}, "ab"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSite(t, modernHTTP).behind(func(w http.ResponseWriter, r *http.Request, p posted) bool {
				if p.Method != "tools/list" {
					return false
				}
				var m struct {
					Params struct{ Cursor json.RawMessage }
				}
				_ = json.NewDecoder(r.Body).Decode(&m)
				return answerJSON(w, http.StatusOK, `{"jsonrpc":"2.0","id":%s,%s}`, p.ID, c.pages[string(m.Params.Cursor)])
			}).start().supervise(t, transport.HTTP{}, supervisor.Policy{}).ready()
			listed, err := r.ListTools(t.Context(), nil)
			must(t, err)
			var got strings.Builder
			for _, tool := range listed.Tools {
				got.WriteString(tool.Name)
			}
			equal(t, "tools", got.String(), c.want)
			equal(t, "withheld", len(r.Status().Listings[messages.Tools].Withheld), 0)
		})
	}
}

func TestServerWithNoVersionInCommonHasItsVersionsNamed(t *testing.T) {
	for _, answer := range []string{
		`"error":{"code":-32022,"message":"no","data":{"supported":["2099-01-01"]}}`,
		`"result":{"resultType":"complete","supportedVersions":["2099-01-01"],"capabilities":{}}`,
	} {
		synctest.Test(t, func(t *testing.T) {
			_, s := handWritten(t, true, supervisor.Policy{}, func(p *peer, method string) bool {
				if method == "server/discover" {
					p.say(answer)
				} else {
					p.say(`"error":{"code":-32601,"message":"no"}`)
				}
				return true
			})
			pass(time.Second)
			mentions(t, s.Status().LastError, "2099-01-01", "2026-07-28")
		})
	}
}

func TestCompletionOfAnotherKindIsNoEmptySuccess(t *testing.T) {
	for _, kind := range []string{"task", "input_required", "other"} {
		r := newSite(t, everything(chaos.Modern)).behind(func(w http.ResponseWriter, _ *http.Request, p posted) bool {
			return p.Method == "completion/complete" && answerJSON(w, http.StatusOK, `{"jsonrpc":"2.0","id":%s,"result":{"resultType":%q}}`, p.ID, kind)
		}).start().supervise(t, transport.HTTP{}, supervisor.Policy{})
		_, err := r.Complete(t.Context(), &mcp.CompleteParams{Ref: &mcp.CompleteReference{Type: "ref/prompt", Name: "p"}})
		failedWith(t, err, messages.Unknown, messages.ErrProtocol)
	}
}

func TestModernClientsMetaDoesNotChangeTheVersionOfALegacySession(t *testing.T) {
	var seen atomic.Value
	r := newSite(t, legacyHTTP).behind(func(_ http.ResponseWriter, r *http.Request, p posted) bool {
		if p.Method == "tools/call" {
			seen.Store(r.Header.Get("Mcp-Protocol-Version"))
		}
		return false
	}).start().supervise(t, transport.HTTP{}, supervisor.Policy{})
	_, err := r.CallTool(t.Context(), &mcp.CallToolParams{
		Name: chaos.Act, Arguments: chaos.Args("a"), Meta: mcp.Meta{mcp.MetaKeyProtocolVersion: "2026-07-28"},
	})
	equal(t, "the version", seen.Load(), any("2025-11-25"))
	must(t, err)
}

func TestEventStreamWhoseLinesEndInCarriageReturnsIsRead(t *testing.T) {
	r := newSite(t, modernHTTP).behind(func(w http.ResponseWriter, r *http.Request, p posted) bool {
		if p.Method != "tools/call" {
			return false
		}
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, ":\rdata: {\"jsonrpc\":\"2.0\",\rdata: \"id\":"+string(p.ID)+`,"result":{"content":[{"type":"text","text":"read"}]}}`+"\r\r")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		return true
	}).start().supervise(t, transport.HTTP{}, supervisor.Policy{})
	r.call(within(t, 10*time.Second), chaos.Act, "a").is(t, "read")
}

func TestContextThatMiddlewareSeesEndsWithItsOwnCall(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		var ended atomic.Int64
		r := with(t, supervisor.Options{SendingMiddleware: []mcp.Middleware{func(next mcp.MethodHandler) mcp.MethodHandler {
			return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
				if method == "tools/call" {
					context.AfterFunc(ctx, func() { ended.Add(1) })
				}
				return next(ctx, method, req)
			}
		}}}, supervisor.Server{}, chaos.Script{Era: era})
		r.works("a")
		r.works("b")
		synctest.Wait()
		equal(t, "contexts that have ended", ended.Load(), 2)
	})
}
