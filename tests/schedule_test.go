package tests

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

func TestPromisesHoldUnderSeededSchedules(t *testing.T) {
	steps := [][]string{{}, {"sleep 1s"}, {"run", "crash"}, {"once crash"}, {"hang"}, {"ask"}, {"sleep 1s", "ask 2", "progress 2"}, {"busy 2s", "ask"}, {"need-url"}, {"freeze"}, {"list-changed"}, {"duplicate"}, {"error -32603"}, {"withdraw 1s"}, {"deaf 3s"}, {"close-stdout"}}
	for seed := range uint64(100) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rnd := rand.New(rand.NewPCG(seed, 1))
				r := inMemory(t, chaos.Script{Era: []chaos.Era{chaos.Legacy, chaos.Modern}[seed%2]}, supervisor.Policy{MaxInFlight: 1 + rnd.IntN(4), CallTimeout: 8 * time.Second, BreakerCooldown: 2 * time.Second})
				events := r.sup.Events(t.Context())
				go func() {
					for e := range events {
						if p, ok := e.(*messages.Panicked); ok {
							t.Errorf("%v\n%s", p.Err, p.Err.Stack)
						}
					}
				}()
				var who []context.Context
				for w := range 3 {
					who = append(who, asking(t.Context(), func(ctx context.Context, p *mcp.ElicitParams) (*mcp.ElicitResult, error) {
						if !strings.HasPrefix(p.Message, fmt.Sprint("w", w)) {
							t.Errorf("w%d was asked %q", w, p.Message)
						}
						return thinking(time.Duration(w)*time.Second, "x")(ctx, p)
					}))
				}
				var wg sync.WaitGroup
				var notSent sync.Map
				var acts []string
				for i := range 60 {
					d, w := time.Duration(rnd.IntN(20))*time.Second, rnd.IntN(3)
					ctx, cancel := context.WithTimeout(who[w], d)
					defer cancel()
					switch n := rnd.IntN(20); n {
					case 0:
						r.memory.Kill()
					case 1:
						wg.Go(func() { _ = r.Restart(ctx) })
					case 2:
						wg.Go(func() { _ = r.Refresh(ctx) })
					case 3:
						wg.Go(func() { _ = r.Ping(ctx, nil) })
					case 4:
						wg.Go(func() { _, _ = r.ListTools(ctx, nil) })
					default:
						id, do, tool := fmt.Sprintf("w%d-%d", w, i), steps[rnd.IntN(len(steps))], []string{chaos.Act, chaos.Read}[n%2]
						if tool == chaos.Act {
							acts = append(acts, id)
						}
						if n < 8 {
							time.AfterFunc(time.Duration(rnd.IntN(3))*time.Second, cancel)
						}
						wg.Go(func() {
							got := r.call(ctx, tool, id, do...)
							if got.took > d {
								t.Errorf("%s late", id)
							}
							if e, ok := errors.AsType[*messages.CallError](got.err); ok && e.Delivery == messages.NotSent {
								notSent.Store(id, e)
							}
						})
					}
					time.Sleep(time.Duration(rnd.IntN(3)) * time.Second)
				}
				if seed%4 < 2 {
					wg.Wait()
					ok := false
					for i := 0; i < 10 && !ok; i++ {
						pass(time.Minute)
						ok = r.call(within(t, time.Minute), chaos.Act, "").err == nil
					}
					if !ok {
						t.Errorf("never came back: %+v", r.Status())
					}
				}
				must(t, r.sup.Close(within(t, time.Duration(rnd.IntN(4))*time.Second)))
				wg.Wait()
				for id, e := range notSent.Range {
					if r.requests(id.(string)) > 0 {
						t.Errorf("false NotSent %v: %v", id, e)
					}
				}
				for _, id := range acts {
					if r.ledger.Runs(id) > 1 {
						t.Errorf("%s ran twice", id)
					}
				}
				pass(2 * time.Second)
			})
		})
	}
}
