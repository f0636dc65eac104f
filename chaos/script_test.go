package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpvisor/mcpvisor/chaos"
)

func TestBOMAndBannerComeFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := dial(t, chaos.NewMemory(chaos.Script{BOM: true, Banner: "Welcome"}))
		equal(t, "first line", w.expect(), "\uFEFFWelcome")
		w.greet(chaos.Legacy)
	})
}

func TestSlowServersDifferInWhenTheyRead(t *testing.T) {
	for name, c := range map[string]struct {
		script chaos.Script
		read   time.Duration
	}{
		"slow-start":       {chaos.Script{SlowStart: 9 * time.Second}, 9 * time.Second},
		"slow-first-reply": {chaos.Script{SlowFirstReply: 9 * time.Second}, 0},
	} {
		bubble(t, name, func(t *testing.T) {
			began := time.Now()
			w, server := greeted(t, c.script)
			w.call(1)
			w.expect("done c1")
			equal(t, "answered after", time.Since(began), 9*time.Second)
			equal(t, "read after", await(t, server.Ledger(), chaos.Entry{Kind: chaos.Request}).Time.Sub(began), c.read)
			await(t, server.Ledger(), fault(name))
		})
	}
}

func TestOldServersMishandleDiscover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := chaos.NewMemory(chaos.Script{Era: chaos.Legacy, IgnoreDiscover: true})
		w := dial(t, server)
		w.request(1, "server/discover", nil)
		w.expectSilence()
		w.greet(chaos.Legacy)

		check(t, server.Set(chaos.Script{ExitOnDiscover: true}))
		w.request(2, "server/discover", nil)
		w.expectEOF()
		await(t, server.Ledger(), fault("exit-on-discover"))
	})
}

func TestIgnoredPingsLeaveListingsAnswered(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		w, _ := greeted(t, chaos.Script{Era: era, IgnorePings: true})
		w.request(1, map[chaos.Era]string{chaos.Legacy: "ping", chaos.Modern: "server/discover"}[era], nil)
		w.expectSilence()
		w.request(2, "tools/list", nil)
		w.expect(`"tools"`)
	})
}

func TestFailedStartsCountFromWhenTheyAreSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, server := greeted(t, chaos.Script{})
		check(t, server.Set(chaos.Script{FailStarts: 2}))
		dial(t, server).expectEOF()
		dial(t, server).expectEOF()
		dial(t, server).greet(chaos.Legacy)

		check(t, server.Set(chaos.Script{FailStarts: chaos.UntilHealed}))
		for range 5 {
			dial(t, server).expectEOF()
		}
		check(t, server.Heal())
		dial(t, server).greet(chaos.Legacy)
		equal(t, "starts", server.Ledger().Starts(), 10)
		equal(t, "failed", server.Ledger().Count(fault("fail-start")), 7)
	})
}

func TestCrashFollowsTheHandshake(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		w := dial(t, chaos.NewMemory(chaos.Script{CrashAfterHandshake: time.Second}))
		w.expectSilence()
		began := time.Now()
		w.greet(era).expectEOF()
		equal(t, "life", time.Since(began), time.Second)
	})
}

func TestHealingThawsAndKeepsTheShape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, server := greeted(t, chaos.Script{})
		check(t, server.Set(chaos.Script{Frozen: true, MalformedTool: true, ExtraTools: 1}))
		w.request(1, "tools/list", nil)
		w.expectSilence()
		check(t, server.Heal())
		w.expect("extra-0")
		equal(t, "frozen", server.Ledger().Count(fault("frozen")), 1)
		equal(t, "malformed", server.Ledger().Count(fault("malformed-tool")), 0)
	})
}

func TestListingsGoWrong(t *testing.T) {
	for name, c := range map[string]struct {
		script chaos.Script
		cursor string
		want   []string
	}{
		"list-cycle":     {chaos.Script{Listing: chaos.ListCycle, PageSize: 2}, "2", []string{`"put"`, `"nextCursor":"0"`}},
		"list-endless":   {chaos.Script{Listing: chaos.ListEndless, PageSize: 2}, "5000", []string{`"endless-5001"`, `"nextCursor":"5002"`}},
		"list-error":     {chaos.Script{Listing: chaos.ListError}, "", []string{"-32603"}},
		"list-hang":      {chaos.Script{Listing: chaos.ListHang}, "", nil},
		"malformed-tool": {chaos.Script{MalformedTool: true}, "", []string{`"act"},{"description":7`, `"put"`}},
	} {
		bubble(t, name, func(t *testing.T) {
			w, server := greeted(t, c.script)
			w.request(1, "tools/list", object{"cursor": c.cursor})
			if c.want != nil {
				w.expect(c.want...)
			}
			w.expectSilence()
			w.call(2)
			w.expect("done c2")
			await(t, server.Ledger(), fault(name))
		})
	}
}

func TestWaitSaysWhatItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, server := greeted(t, chaos.Script{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := server.Ledger().WaitN(ctx, 2, chaos.Entry{Kind: chaos.Start})
		equal(t, "timed out", errors.Is(err, context.DeadlineExceeded), true)
		contains(t, fmt.Sprint(err), "1 of 2 entries like start")
	})
}
