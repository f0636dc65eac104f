package tests

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

func (r *rig) tools() []*mcp.Tool {
	r.t.Helper()
	result, err := r.ListTools(within(r.t, time.Minute), nil)
	must(r.t, err)
	return result.Tools
}

func (r *rig) fetches() int {
	return r.ledger.Count(chaos.Entry{Kind: chaos.Request, Method: "tools/list"})
}

func TestListingHasAllPagesAndOutlivesTheServer(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era, ExtraTools: 97, PageSize: 7}, supervisor.Policy{})
		equal(t, "tools", len(r.tools()), 100)
		clear(r.tools()[0].InputSchema.(map[string]any))

		must(t, r.server.Set(chaos.Script{FailStarts: chaos.UntilHealed}))
		r.memory.Kill()
		pass(time.Minute)
		count := 0
		for tool, err := range r.Tools(t.Context(), nil) {
			must(t, err)
			equal(t, "the type of its schema", tool.InputSchema.(map[string]any)["type"], any("object"))
			count++
		}
		equal(t, "tools while down", count, 100)
	})
}

func TestListingFollowsChangesAndCoalescesBursts(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era, TTL: time.Hour}, supervisor.Policy{}).ready()
		events := r.sup.Events(t.Context())
		must(t, r.call(t.Context(), chaos.Act, "a", "add-tool one 500").err)
		equal(t, "the list", next[*messages.ListChanged](t, events, nil).List, messages.Tools)
		pass(time.Minute)
		equal(t, "tools", len(r.tools()), 4)
		equal(t, "fetches", r.fetches(), 2)

		must(t, r.call(t.Context(), chaos.Act, "b", "add-tool two").err)
		equal(t, "tools straight after a change", len(r.tools()), 5)
		must(t, r.call(t.Context(), chaos.Act, "c", "reply", "remove-tool one").err)
		synctest.Wait()
		equal(t, "tools after a change that follows a reply", len(r.tools()), 4)
	})
}

func TestEndedListenStreamIsOpenedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{Era: chaos.Modern, TTL: time.Hour}, supervisor.Policy{})
		must(t, r.call(t.Context(), chaos.Act, "a", "end-listen", "add-tool unannounced").err)
		pass(time.Second)
		equal(t, "tools", r.Status().Listings[messages.Tools].Items, 4)
	})
}

func TestTTLIsCheckedOnReadingAndNeverOnACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{Era: chaos.Modern, TTL: time.Minute}, supervisor.Policy{}).ready()
		pass(59 * time.Second)
		r.tools()
		pass(time.Hour)
		r.works("a")
		equal(t, "fetches", r.fetches(), 1)
		r.tools()
		equal(t, "fetches", r.fetches(), 2)
		must(t, r.Refresh(t.Context()))
		equal(t, "fetches", r.fetches(), 3)
	})
}

func TestFailedListingKeepsTheLastGoodOneAndSaysWhy(t *testing.T) {
	for fault, cause := range map[chaos.Listing]string{
		chaos.ListCycle: "cycle", chaos.ListEndless: "MaxPages", chaos.ListError: "chaos", chaos.ListHang: "RefreshTimeout",
	} {
		t.Run(string(fault), func(t *testing.T) {
			inBothEras(t, func(t *testing.T, era chaos.Era) {
				broken := chaos.Script{Era: era, Listing: fault, PageSize: 2}
				r := inMemory(t, broken, supervisor.Policy{MaxPages: 20})
				r.works("started")
				_, err := r.ListTools(t.Context(), nil)
				mentions(t, err, cause)

				must(t, r.server.Heal())
				pass(2 * time.Minute)
				equal(t, "tools, by itself", r.Status().Listings[messages.Tools].Items, 3)

				must(t, r.server.Set(broken))
				mentions(t, r.Refresh(t.Context()), cause)
				mentions(t, r.Status().Listings[messages.Tools].Err, cause)
				equal(t, "tools", len(r.tools()), 3)
				r.works("after")
				equal(t, "starts", r.ledger.Starts(), 1)
			})
		})
	}
}

func TestRefreshMayTakeThirtySeconds(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era}, supervisor.Policy{}).ready()
		must(t, r.server.Set(chaos.Script{Era: era, Listing: chaos.ListHang}))
		began := time.Now()
		mentions(t, r.Refresh(t.Context()), "RefreshTimeout")
		equal(t, "time", time.Since(began), 30*time.Second)
	})
}

func TestListingWithTooManyItemsIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{ExtraTools: 8, PageSize: 4}, supervisor.Policy{MaxItems: 10})
		if _, err := r.ListTools(t.Context(), nil); !errors.Is(err, messages.ErrLimit) {
			t.Fatal(err)
		}
	})
}

func TestMalformedToolIsWithheldWithAReason(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		r := inMemory(t, chaos.Script{Era: era, MalformedTool: true}, supervisor.Policy{})
		equal(t, "tools", len(r.tools()), 3)
		withheld := r.Status().Listings[messages.Tools].Withheld
		equal(t, "withheld", len(withheld), 1)
		equal(t, "its name", withheld[0].Name, "malformed")
		mentions(t, errors.New(withheld[0].Reason), "description")
	})
}
