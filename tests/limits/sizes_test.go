//go:build linux

package limits

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
)

const (
	maxMessageBytes = 64 * mib
	maxDepth        = 1000
	maxPages        = 1000
	maxItems        = 50_000
	// chaosTools is how many tools a server has beside its extra ones.
	chaosTools = 3
)

func endless(steps ...string) func(*host) {
	return func(h *host) {
		h.refused(h.call(h.t.Context(), "a", steps...), messages.Unknown, messages.ErrLimit, "MaxMessageBytes")
		equal(h.t, "requests", h.requests("a"), 1)
		// Where all replies share one stream, nothing can follow until the host gives it up.
		for h.link.path != "/mcp" && h.Status().Generation == 1 {
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func TestEndlessLineIsRefused(t *testing.T) {
	over(t, []link{modernStdio}, large, chaos.Script{}, endless("endless-line"))
}

func TestEndlessEventIsRefused(t *testing.T) {
	over(t, []link{legacyHTTP, modernHTTP, oldSSE}, large, chaos.Script{}, endless("endless-line"))
}

func TestEndlessBodyIsRefused(t *testing.T) {
	over(t, []link{modernHTTP}, large, chaos.Script{}, endless("plain-json", "endless-line"))
}

func TestMessageMayFillTheLimitButNotPassIt(t *testing.T) {
	over(t, []link{legacyStdio, modernHTTP}, large, chaos.Script{}, func(h *host) {
		err := h.call(h.t.Context(), "a", fmt.Sprint("big ", maxMessageBytes+1, " last"))
		h.refused(err, messages.Unknown, messages.ErrLimit, "MaxMessageBytes")
		h.endured(h.call(h.t.Context(), "b", fmt.Sprint("big ", maxMessageBytes)))
	})
}

func TestOversizedRequestIsNotSent(t *testing.T) {
	over(t, []link{modernStdio}, large, chaos.Script{}, func(h *host) {
		err := h.call(h.t.Context(), "a", strings.Repeat("x", maxMessageBytes))
		h.refused(err, messages.NotSent, messages.ErrLimit, "MaxMessageBytes")
		equal(h.t, "requests", h.requests("a"), 0)
	})
}

func TestNestingMayReachTheLimitButNotPassIt(t *testing.T) {
	over(t, []link{legacyStdio, modernHTTP}, small, chaos.Script{}, func(h *host) {
		for _, depth := range []int{maxDepth + 1, 2_000_000} {
			h.refused(h.call(h.t.Context(), "a", fmt.Sprint("nest ", depth)), messages.Unknown, messages.ErrLimit, "MaxDepth")
		}
		h.endured(h.call(h.t.Context(), "b", fmt.Sprint("nest ", maxDepth)))
	})
}

// relist fetches the tools that the server has under another script.
func (h *host) relist(script chaos.Script) error {
	must(h.t, h.server.Set(script))
	h.began = time.Now()
	return h.Refresh(h.t.Context())
}

// listingIsRefused demands a refusal that leaves the last good listing in place.
func (h *host) listingIsRefused(script chaos.Script, field string) {
	h.t.Helper()
	before := h.Status().Listings[messages.Tools].Items
	h.refused(h.relist(script), messages.Unknown, messages.ErrLimit, field)
	after := h.Status().Listings[messages.Tools]
	equal(h.t, "items kept", after.Items, before)
	equal(h.t, "status names the limit", strings.Contains(fmt.Sprint(after.Err), field), true)
}

func TestListingMayHaveTheMostPagesButNoMore(t *testing.T) {
	over(t, []link{legacyStdio}, small, chaos.Script{}, func(h *host) {
		h.endured(h.relist(chaos.Script{PageSize: 1, ExtraTools: maxPages - chaosTools}))
		equal(h.t, "items", h.Status().Listings[messages.Tools].Items, maxPages)
		h.listingIsRefused(chaos.Script{PageSize: 1, ExtraTools: maxPages - chaosTools + 1}, "MaxPages")
	})
}

func TestEndlessPagesAreRefused(t *testing.T) {
	over(t, []link{modernStdio}, small, chaos.Script{}, func(h *host) {
		h.listingIsRefused(chaos.Script{PageSize: 1, Listing: chaos.ListEndless}, "MaxPages")
	})
}

func TestListingMayHaveTheMostItemsButNoMore(t *testing.T) {
	over(t, []link{legacyStdio}, large, chaos.Script{}, func(h *host) {
		h.listingIsRefused(chaos.Script{ExtraTools: maxItems - chaosTools + 1}, "MaxItems")
		h.endured(h.relist(chaos.Script{ExtraTools: maxItems - chaosTools}))
		equal(h.t, "items", h.Status().Listings[messages.Tools].Items, maxItems)
	})
}

func TestEndlessItemsAreRefused(t *testing.T) {
	over(t, []link{modernStdio}, large, chaos.Script{}, func(h *host) {
		h.listingIsRefused(chaos.Script{PageSize: 1000, Listing: chaos.ListEndless}, "MaxItems")
	})
}
