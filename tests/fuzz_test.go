package tests

import (
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// What a server writes during a call passes through the framing, the tap, the SDK and the keeper.
func FuzzServersOutputCostsAtMostItsSession(f *testing.F) {
	for _, members := range [][]string{
		{`"id":$ID,"result":{"content":[{"type":"text","text":"a"},{"type":7}],"isError":true}`, `"id":$ID,"result":null`},
		{`"id":$ID,"result":{"resultType":"input_required","requestState":"s","inputRequests":{"a":{"method":"roots/list"},` +
			`"b":{"method":"elicitation/create","params":{"message":"m","requestedSchema":{"type":"object","required":["answer"]}}}}}`},
		{`"id":$ID,"error":{"code":-32042,"message":"m","data":{"elicitations":[{"mode":"url","elicitationId":"e","url":"https://example.com"}]}}`},
		{`"id":"q","method":"elicitation/create","params":{"message":"m","requestedSchema":{"properties":{"answer":{"type":"string"}}}}`,
			`"method":"notifications/cancelled","params":{"requestId":"q"}`, `"id":1,"method":"ping"`},
		{`"id":1,"method":"sampling/createMessage","params":{"messages":[{"role":"user","content":{"type":"text"}}],"maxTokens":1}`},
		{`"method":"notifications/progress","params":{"progressToken":1,"progress":1,"_meta":{}}`,
			`"method":"notifications/message","params":{"level":"error","data":[]}`, `"method":"notifications/tools/list_changed"`},
		{`"method":"notifications/resources/updated","params":{"uri":"a:b"}`, `"method":"notifications/elicitation/complete","params":{"elicitationId":"e"}`,
			`"method":"notifications/subscriptions/acknowledged","params":{"_meta":{},"notifications":{"toolsListChanged":true}}`},
	} {
		output := `{"jsonrpc":"2.0",` + strings.Join(members, "}\n"+`{"jsonrpc":"2.0",`) + "}"
		f.Add(output, false)
		f.Add(output, true)
	}
	f.Fuzz(func(t *testing.T, output string, modern bool) {
		synctest.Test(t, func(t *testing.T) {
			var calls atomic.Int32
			sup, s := handWritten(t, modern, supervisor.Policy{}, func(p *peer, m string) bool {
				first := m == "tools/call" && calls.Add(1) == 1
				if first {
					text := strings.ReplaceAll(output, "$ID", string(p.id)) + "\n"
					go func() { _, _ = io.WriteString(p.out, text) }() // the server goes on reading
				}
				return first
			})
			events, began := sup.Events(t.Context()), time.Now()
			_, err := s.CallTool(answering(within(t, time.Second), "ann"), toolX)
			if err != nil && !errors.As(err, new(*messages.CallError)) || time.Since(began) > time.Second {
				t.Errorf("the call ended after %v, with %v", time.Since(began), err)
			}
			pass(time.Minute)
			must(t, errorOf(s.CallTool(within(t, time.Minute), toolX)))
			for len(events) > 0 {
				if e, ok := (<-events).(*messages.Panicked); ok {
					t.Errorf("%v\n%s", e.Err, e.Err.Stack)
				}
			}
		})
	})
}
