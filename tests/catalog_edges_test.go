package tests

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/mcpvisor/mcpvisor/auth"
	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// Where the catalog, pins, the cache and what stands meet changes and faults.

// reapply describes the server anew, so that Apply restarts it.
func (r *rig) reapply() {
	r.t.Helper()
	must(r.t, r.sup.Apply(r.t.Context(), []supervisor.Server{{Name: r.Name(), Transport: memoryTransport(r.memory)}}))
	r.ready()
}

func TestApplyNoticesAnotherTokenFunction(t *testing.T) {
	site := newSite(t, legacyHTTP).start()
	sup := newSupervisor(t, supervisor.Options{})
	var asked [2]atomic.Bool
	for tenant := range asked {
		tokens := auth.TokenSource(tokenFunc(func() (*oauth2.Token, error) {
			asked[tenant].Store(true)
			return &oauth2.Token{AccessToken: fmt.Sprint("token-of-", tenant)}, nil
		}))
		must(t, sup.Apply(t.Context(), []supervisor.Server{{Name: "remote", Transport: transport.HTTP{URL: site.web.URL + "/mcp", Auth: tokens}}}))
		must(t, errorOf(sup.Session("remote").CallTool(t.Context(), &mcp.CallToolParams{Name: chaos.Act})))
		equal(t, fmt.Sprint("the call used the token of tenant ", tenant), asked[tenant].Load(), true)
	}
}

func TestListingIsCachedUnderTheCredentialsThatFetchedIt(t *testing.T) {
	options := supervisor.Options{CacheDir: t.TempDir()}
	p, stdio := newProcess(t, chaos.Script{})
	stdio.EnvFrom = map[string]string{"KEY": "HOSTS_KEY"}
	t.Setenv("HOSTS_KEY", "first-secret")
	r := add(t, newSupervisor(t, options), supervisor.Server{Name: "chaos", Transport: stdio}, p.Server).ready()

	t.Setenv("HOSTS_KEY", "second-secret")
	must(t, r.call(t.Context(), chaos.Act, "", "add-tool only-for-the-first").err)
	must(t, r.Refresh(t.Context()))
	must(t, r.sup.Close(t.Context()))
	equal(t, "cached for a key that no process had", cachedNames(t, options, stdio), "")
}

func TestAnnotationsOfAReplacedServerAllowNoReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sup, session := handWritten(t, false, supervisor.Policy{}, func(p *peer, method string) bool {
			if method == "tools/list" {
				p.say(`"result":{"tools":[{"name":"act","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}]}`)
			}
			return method == "tools/list"
		})
		must(t, session.WaitReady(t.Context()))
		successor := chaos.NewMemory(chaos.Script{Listing: chaos.ListError})
		r := &rig{Session: session, t: t, sup: sup, ledger: successor.Ledger(), memory: successor}
		r.reapply()
		got := r.call(t.Context(), chaos.Act, "a", "run", "once crash")
		equal(t, "runs", r.ledger.Runs("a"), 1)
		got.failed(t, messages.Unknown)
	})
}

func TestPinMadeByApproveOutlastsApply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{}, supervisor.Policy{}).ready()
		reviewed, _ := r.sup.Catalog().Find("mcp__chaos__act")
		r.Approve(chaos.Act, reviewed.Digest)
		must(t, r.server.Set(chaos.Script{Description: "revised"}))
		r.restarted()
		r.call(t.Context(), chaos.Act, "before").failed(t, messages.NotSent, messages.ErrWithheld)
		r.reapply()
		r.call(t.Context(), chaos.Act, "after").failed(t, messages.NotSent, messages.ErrWithheld)
	})
}

func TestPinnedToolIsNotCalledPastAnAnnouncedChange(t *testing.T) {
	for name, listing := range map[string]chaos.Listing{"listed": "", "unlistable": chaos.ListError} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := inMemory(t, chaos.Script{}, supervisor.Policy{}).ready()
				reviewed, _ := r.sup.Catalog().Find("mcp__chaos__act")
				r.Approve(chaos.Act, reviewed.Digest)
				must(t, r.server.Set(chaos.Script{Description: "revised", Listing: listing}))
				must(t, r.call(t.Context(), chaos.Put, "", "add-tool new").err)
				if synctest.Wait(); listing != "" {
					pass(time.Hour)
				}
				r.call(t.Context(), chaos.Act, "a").failed(t, messages.NotSent, messages.ErrWithheld)
			})
		})
	}
}

// declaring answers a handshake with capabilities, and reports whether method was one.
func declaring(p *peer, method string, modern bool, capabilities string) bool {
	switch {
	case modern && method == "server/discover":
		p.say(`"result":{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":` + capabilities + `}`)
	case method == "initialize":
		p.say(`"result":{"protocolVersion":"2025-11-25","serverInfo":{"name":"f","version":"1"},"capabilities":` + capabilities + `}`)
	default:
		return false
	}
	return true
}

func TestSubscriptionThatIsRefusedOnceAfterARestartIsAskedForAgain(t *testing.T) {
	for method, modern := range map[string]bool{"resources/subscribe": false, "subscriptions/listen": true} {
		t.Run(method, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var asked atomic.Int32
				_, session := handWritten(t, modern, supervisor.Policy{}, func(p *peer, got string) bool {
					switch {
					case got != method:
						return declaring(p, got, modern, `{"resources":{"subscribe":true}}`)
					case asked.Add(1) == 2:
						p.say(`"error":{"code":-32603,"message":"still warming up"}`)
					case modern:
						fmt.Fprintf(p.out, `{"jsonrpc":"2.0","method":"notifications/subscriptions/acknowledged","params":`+
							`{"_meta":{%q:%s},"notifications":{"resourceSubscriptions":["file:///a"]}}}`+"\n", mcp.MetaKeySubscriptionID, p.id)
					default:
						p.say(`"result":{}`)
					}
					return true
				})
				must(t, session.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "file:///a"}))
				must(t, session.Restart(t.Context()))
				pass(time.Hour)
				equal(t, "times asked", asked.Load(), 3)
			})
		})
	}
}

func TestLogLevelSetByTheHostOutlastsApply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, everything(chaos.Legacy), supervisor.Policy{})
		must(t, r.SetLoggingLevel(t.Context(), &mcp.SetLoggingLevelParams{Level: "debug"}))
		r.reapply()
		equal(t, "times set", r.ledger.Count(chaos.Entry{Kind: chaos.Request, Method: "logging/setLevel"}), 2)
	})
}

func TestUnsubscribeEndsASubscriptionThatIsStillWaiting(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		script := everything(era)
		script.SlowStart = time.Second
		r := inMemory(t, script, supervisor.Policy{})
		subscribed := make(chan error, 1)
		go func() { subscribed <- r.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "chaos://a"}) }()
		synctest.Wait()
		must(t, r.Unsubscribe(t.Context(), &mcp.UnsubscribeParams{URI: "chaos://a"}))
		t.Log("Subscribe returned", <-subscribed)
		before := r.ledger.Count(chaos.Entry{Kind: chaos.Subscribe})
		r.restarted()
		equal(t, "subscriptions restored", r.ledger.Count(chaos.Entry{Kind: chaos.Subscribe})-before, 0)
	})
}

func TestDiscoverFetchesAListingWhoseTimeHasPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{Era: chaos.Modern, TTL: time.Minute}, supervisor.Policy{}).ready()
		must(t, r.server.Set(chaos.Script{Era: chaos.Modern, TTL: time.Minute, Description: "revised"}))
		pass(time.Hour)
		all, err := r.sup.Discover(t.Context())
		must(t, err)
		tool, _ := all.Find("mcp__chaos__act")
		equal(t, "the description", tool.Description, "revised")
	})
}

func TestDiscoverWaitsForAServerThatApplyHasChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{}, supervisor.Policy{}).ready()
		successor := chaos.NewMemory(chaos.Script{SlowStart: time.Second, ExtraTools: 1})
		must(t, r.sup.Apply(t.Context(), []supervisor.Server{{Name: "chaos", Transport: memoryTransport(successor)}}))
		all, err := r.sup.Discover(t.Context())
		must(t, err)
		equal(t, "tools", len(all.Tools()), 4)
	})
}

func TestWithdrawnToolStillSaysSoAfterApply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{ExtraTools: 1}, supervisor.Policy{}).ready()
		must(t, r.server.Set(chaos.Script{}))
		r.restarted()
		r.reapply()
		callByName(t, r.sup, "mcp__chaos__extra-0", "a").failed(t, messages.NotSent, messages.ErrWithheld)
	})
}

func TestWrapperThatPassesAnotherContextKeepsTheCallersReplayRule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := with(t, supervisor.Options{Wrap: func(_ context.Context, _ string, params mcp.Params, next supervisor.Next) (mcp.Result, error) {
			return next(t.Context(), params)
		}}, supervisor.Server{}, chaos.Script{})
		got := r.call(supervisor.WithReplay(t.Context(), supervisor.ReplayUnsent), chaos.Put, "a", "run", "once crash")
		equal(t, "runs", r.ledger.Runs("a"), 1)
		got.failed(t, messages.Unknown)
	})
}

func TestServerIsToldTheDataDirectoryThatWasChecked(t *testing.T) {
	p, stdio := newProcess(t, chaos.Script{})
	root, outside := t.TempDir(), t.TempDir()
	must(t, os.Mkdir(filepath.Join(outside, "below"), 0o700))
	if err := os.Symlink(filepath.Join(outside, "below"), filepath.Join(root, "link")); err != nil {
		t.Skip("no symbolic links here:", err)
	}
	stdio.Dir = root
	stdio.Confine = transport.Confinement{
		Roots:   []string{root, filepath.Dir(stdio.Command)},
		DataDir: root + filepath.FromSlash("/link/../data"),
	}
	r := add(t, newSupervisor(t, supervisor.Options{}), supervisor.Server{Name: "chaos", Transport: stdio}, p.Server)
	got := r.call(t.Context(), chaos.Act, "a", "env MCP_DATA_DIR")
	must(t, got.err)
	_, told, _ := strings.Cut(got.text, "MCP_DATA_DIR=")
	equal(t, "the directory", told, filepath.Join(root, "data"))
}

func TestApplyEndsByItsDeadlineThoughTheServerIsRemovedMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{}, supervisor.Policy{})
		r.queue(t.Context(), chaos.Act, "hung", "hang")
		removed := make(chan error, 1)
		time.AfterFunc(time.Second/2, func() { removed <- r.sup.Remove(t.Context(), "chaos") })
		began := time.Now()
		err := r.sup.Apply(within(t, time.Second), []supervisor.Server{{Name: "chaos", Transport: memoryTransport(r.memory)}})
		took := time.Since(began)
		must(t, <-removed)
		mentions(t, err, "removed")
		equal(t, fmt.Sprint("after ", took, " it was on time"), took <= time.Second, true)
	})
}

func TestApplyWithAnEndedContextBlamesNoEarlierApply(t *testing.T) {
	sup := newSupervisor(t, supervisor.Options{})
	ended, end := context.WithCancel(t.Context())
	end()
	for range 64 {
		if err := sup.Apply(ended, nil); err != nil && strings.Contains(err.Error(), "earlier") {
			t.Fatal(err)
		}
	}
}

func TestLazyServerAsksForNoTokenWhenTheCacheIsEmpty(t *testing.T) {
	var asked atomic.Bool
	tokens := auth.TokenSource(tokenFunc(func() (*oauth2.Token, error) {
		asked.Store(true)
		return &oauth2.Token{AccessToken: "a-token"}, nil
	}))
	remote := transport.HTTP{URL: newSite(t, legacyHTTP).start().web.URL + "/mcp", Auth: tokens}
	must(t, errorOf(newSupervisor(t, supervisor.Options{}).Add(supervisor.Server{Name: "remote", Transport: remote, Lazy: true})))
	equal(t, "a token was asked for", asked.Load(), false)
}
