package chaos_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpvisor/mcpvisor/chaos"
)

func TestStepsWriteWhatTheyPromise(t *testing.T) {
	const done = `"text":"done c1"`
	for _, c := range []struct {
		step  string
		runs  int
		lines []string
	}{
		{"error -32004", 0, []string{`"id":1,"error":{"code":-32004`}},
		{"is-error", 0, []string{`"isError":true`}},
		{"stdout hello  there", 1, []string{"hello  there", done}},
		{"json-log", 1, []string{`{"id":1,"level":"info"`, done}},
		{"null-error", 1, []string{`"id":null,"error"`, done}},
		{"stray", 1, []string{`"id":1125899906842624,"result"`, done}},
		{"duplicate", 1, []string{done, done}},
		{"string-id", 1, []string{`"id":"1","result"`}},
		{"undecodable", 1, []string{`"content":7`}},
		{"unknown-block", 1, []string{`"type":"text"},{"frames":3,"type":"hologram"},{"text":"after c1"`}},
		{"task", 1, []string{`"taskId":"task-c1"`}},
		{"flood 2", 1, []string{"notifications/message", "notifications/message", done}},
		{"stderr-flood 3MiB", 1, []string{done}},
	} {
		t.Run(c.step, func(t *testing.T) {
			inBothEras(t, func(t *testing.T, era chaos.Era) {
				w, server := greeted(t, chaos.Script{Era: era})
				w.call(1, c.step)
				for _, line := range c.lines {
					w.expect(line)
				}
				w.expectSilence()
				equal(t, "runs", server.Ledger().Runs("c1"), c.runs)
				equal(t, "faults", server.Ledger().Count(fault(strings.Fields(c.step)[0])), 1)
			})
		})
	}
}

func TestRepliesHaveTheShapeAskedFor(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		w, _ := greeted(t, chaos.Script{Era: era})
		for step, idAt := range map[string]int{"big 200KiB": 17, "big 200KiB last": 200<<10 - 7} {
			w.call(1, step)
			line := w.expect("done c1")
			equal(t, "size", len(line), 200<<10)
			equal(t, "position of the id", strings.Index(line, `"id":1`), idAt)
			equal(t, "valid", json.Valid([]byte(line)), true)
		}

		w.call(1, "truncate")
		equal(t, "valid", json.Valid([]byte(w.expect(`"id":1`))), false)

		w.call(1, "nest 1001")
		line, depth, deepest := w.expect("done c1"), 0, 0
		for _, r := range line {
			depth += strings.Count("{[", string(r)) - strings.Count("}]", string(r))
			deepest = max(deepest, depth)
		}
		equal(t, "depth", deepest, 1001)
		equal(t, "valid", json.Valid([]byte(line)), true)
	})
}

func TestEndlessLineEndsOnlyWithTheClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stdio := chaos.NewMemory(chaos.Script{}).Start()
		defer stdio.Close()
		(&wire{t: t, stdin: stdio, modern: true}).call(1, "endless-line")
		got := make([]byte, 4<<20)
		_, err := io.ReadFull(stdio, got)
		check(t, err)
		equal(t, "newline", bytes.IndexByte(got, '\n'), -1)
	})
}

func TestCrashComesWhereItIsPut(t *testing.T) {
	for steps, want := range map[string]struct{ runs, replies int }{
		"crash":       {0, 0},
		"run,crash":   {1, 0},
		"reply,crash": {1, 1},
	} {
		bubble(t, steps, func(t *testing.T) {
			w, server := greeted(t, chaos.Script{})
			w.call(2, "sleep 1s")
			w.call(1, strings.Split(steps, ",")...)
			for range want.replies {
				w.expect("done c1")
			}
			w.expectEOF()
			_, err := w.stdin.Write([]byte("\n"))
			equal(t, "write fails", errors.Is(err, io.ErrClosedPipe), true)
			time.Sleep(time.Hour)
			equal(t, "runs", server.Ledger().Runs("c1"), want.runs)
			equal(t, "runs after death", server.Ledger().Runs("c2"), 0)
			equal(t, "exits", server.Ledger().Count(chaos.Entry{Kind: chaos.Exit, Detail: "crash"}), 1)
		})
	}
}

func TestHangSparesOtherCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, _ := greeted(t, chaos.Script{})
		w.call(1, "hang")
		w.call(2)
		w.expect("done c2")
		w.expectSilence()
	})
}

func TestBusyCallAnswersAfterItsCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, server := greeted(t, chaos.Script{})
		w.call(1, "busy 5s")
		w.cancel(1)
		w.expect("done c1")
		await(t, server.Ledger(), chaos.Entry{Kind: chaos.Cancel, ID: "c1", Detail: "bored"})
	})
}

func TestFrozenServerReadsButRunsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, server := greeted(t, chaos.Script{})
		w.call(1, "freeze 90m", "hang")
		await(t, server.Ledger(), fault("freeze"))
		w.request(2, "ping", nil)
		w.call(3)
		w.expectSilence()
		equal(t, "received", server.Ledger().Count(chaos.Entry{Kind: chaos.Request, ID: "c3"}), 1)
		equal(t, "runs", server.Ledger().Runs("c3"), 0)
		time.Sleep(30 * time.Minute)
		w.expect(`"id":2`)
		w.expect("done c3")

		w.call(4, "freeze")
		await(t, server.Ledger(), chaos.Entry{Kind: chaos.Fault, ID: "c4"})
		w.request(5, "ping", nil)
		w.expectSilence()
	})
}

func TestDeafServerBlocksAWriterOnceThePipeIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, server := greeted(t, chaos.Script{})
		w.call(1, "deaf 2h")
		w.expect("done c1")
		began := time.Now()
		w.call(2, "stderr "+strings.Repeat("x", 60<<10))
		equal(t, "wait for a write that fits", time.Since(began), 0)
		w.expectSilence()
		equal(t, "received", server.Ledger().Count(chaos.Entry{ID: "c2"}), 0)
		w.call(3, "sleep 1s", "stderr "+strings.Repeat("x", 60<<10))
		equal(t, "wait for one that does not", time.Since(began), 2*time.Hour)
		w.expect("done c2")
		w.expect("done c3")
	})
}

func TestClosedStdoutLeavesTheServerReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, server := greeted(t, chaos.Script{})
		w.call(1, "close-stdout")
		w.expectEOF()
		w.call(2)
		await(t, server.Ledger(), chaos.Entry{Kind: chaos.Run, ID: "c2"})
	})
}

func TestLegacyQuestionsComeLateOrAreWithdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, server := greeted(t, chaos.Script{})
		w.call(1, "reply", "sleep 1s", "ask")
		w.expect("done c1")
		w.expect(`"id":1,"method":"elicitation/create"`, "c1: question 1")
		w.send(object{"id": 1, "result": object{"action": "cancel"}})
		await(t, server.Ledger(), chaos.Entry{Kind: chaos.Answer, ID: "c1", Action: "cancel"})

		w.call(2, "busy 1s", "ask")
		w.cancel(2)
		w.expect("c2: question 1")
		w.send(object{"id": 2, "error": object{"code": -1, "message": "nobody"}})
		w.expect(`done c2\nerror nobody`)

		w.call(3, "withdraw 1s")
		w.expect(`"id":3`, "c3: question 1")
		w.expect("notifications/cancelled", `"requestId":3`)
		w.expect(`done c3\nwithdrawn`)

		w.call(4, "flood-questions 3")
		for range 3 {
			w.expect("c4: question")
		}
		w.expect("done c4")
	})
}

func TestModernChangesGoOnlyToStreamsThatAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, _ := greeted(t, chaos.Script{Era: chaos.Modern})
		w.request(7, "subscriptions/listen", object{"notifications": object{"promptsListChanged": true}})
		w.expect("acknowledged", `"notifications":{}`)
		w.request(8, "subscriptions/listen", object{"notifications": object{"toolsListChanged": true}})
		w.expect("acknowledged", `"toolsListChanged":true`)
		w.call(1, "list-changed")
		w.expect("list_changed", `subscriptionId":8`)
		w.expect("done c1")

		w.cancel(7)
		synctest.Wait()
		w.call(2, "end-listen", "list-changed")
		w.expect("notifications/cancelled", `"requestId":8`)
		w.expect(`"id":8,"result"`, `subscriptionId":8`)
		w.expect("done c2")
	})
}

func TestCloseEndsEveryGoroutine(t *testing.T) {
	// A goroutine left in the bubble fails the test.
	for _, step := range []string{"hang", "freeze", "deaf", "deaf 9h", "busy 9h", "ask", "flood 1GiB", "big 1GiB"} {
		bubble(t, step, func(t *testing.T) {
			server := chaos.NewMemory(chaos.Script{IgnoreEOF: true, CrashAfterHandshake: time.Hour})
			stdio := server.Start()
			w := &wire{t: t, stdin: stdio}
			w.request(0, "initialize", object{"capabilities": object{"elicitation": object{}}})
			w.send(object{"method": "notifications/initialized"})
			w.call(1, step)
			synctest.Wait()
			w.call(2)
			synctest.Wait()
			began := time.Now()
			check(t, stdio.Close())
			equal(t, "wait", time.Since(began), 0)
			equal(t, "exits", server.Ledger().Count(chaos.Entry{Kind: chaos.Exit, Detail: "eof"}), 1)
		})
	}
}

func TestBadInputGetsAnErrorAndServiceGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := dial(t, chaos.NewMemory(chaos.Script{}))
		const request = `{"jsonrpc":"2.0","id":1,"method":"tools/list"`
		for line, want := range map[string]string{
			`{"cut`:                  "-32700",
			`[]`:                     "-32600",
			`{"jsonrpc":"2.0"}`:      "-32600",
			request + `}`:            "before initialize",
			request + `,"params":7}`: "-32602",
			request + `,"params":{"_meta":{"io.modelcontextprotocol/protocolVersion":"1999"}}}`:       "-32022",
			request + `,"params":{"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}}`: "capabilities",
		} {
			_, err := io.WriteString(w.stdin, line+"\n")
			check(t, err)
			w.expect(want)
		}
		w.greet(chaos.Modern).request(1, "ping", nil)
		w.expect("-32601")
	})
}
