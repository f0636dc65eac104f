package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/mcpvisor/mcpvisor/messages"
)

// A player works the keys of a live stage on which nothing else causes faults.
type player struct {
	t     *testing.T
	model *model
	leave func() *report
}

func sitDown(t *testing.T, args ...string) *player {
	tidyTempDir(t)
	opts, err := parseOptions(args, true)
	if err != nil {
		t.Fatal(err)
	}
	st, err := newStage(opts)
	if err != nil {
		t.Fatal(err)
	}
	p := &player{t: t, leave: sync.OnceValue(func() *report {
		r, err := st.finish()
		if err != nil || r.Violations > 0 {
			t.Errorf("%v, %+v", err, r)
		}
		return r
	})}
	t.Cleanup(func() { p.leave() })
	if err := st.awaitServers(t.Context()); err != nil {
		t.Fatal(err)
	}
	st.begin()
	st.paused.Store(true)
	p.model = newModel(st)
	p.model.Update(tea.WindowSizeMsg{Width: 120, Height: 100})
	return p
}

func (p *player) press(keys ...string) {
	named := map[string]rune{"down": tea.KeyDown, "enter": tea.KeyEnter, "backspace": tea.KeyBackspace}
	for _, key := range keys {
		if code, ok := named[key]; ok {
			p.model.Update(tea.KeyPressMsg{Code: code})
		} else {
			p.model.Update(tea.KeyPressMsg{Code: rune(key[0]), Text: key})
		}
	}
}

func (p *player) see(want string) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), 30*time.Second)
	defer cancel()
	var shown string
	if !poll(ctx, func() bool {
		p.model.Update(frameDue{})
		shown = ansi.Strip(p.model.View().Content)
		return strings.Contains(shown, want)
	}) {
		p.t.Fatalf("no %q in:\n%s", want, shown)
	}
}

func TestKeysHarmAndHealTheSelectedServer(t *testing.T) {
	p := sitDown(t)
	p.press("k", "down", "c", "down", "f")
	p.see("files    down, restarting now")
	p.see("browser  breaker open")
	p.see("silent through a probe")
	p.press("h")
	p.see("database ready, generation 2")
	// The crash loop is left for the end of the run to heal.
	if r := p.leave(); r.Faults != 3 || checked(*r, "recovered") != len(roles) {
		t.Errorf("%+v", r)
	}
}

func TestPersonsAnswerReachesTheServer(t *testing.T) {
	p := sitDown(t)
	p.press("a")
	p.see("files asks you")
	p.press("o", "k", "q", "backspace", "enter")
	p.see(`accept ok"`)
	p.press("a")
	p.see("files asks you") // and is left unanswered
}

func hostileScreen(servers int) screen {
	const hostile = "\x1b]0;title\a\x1b[2J\u009b2J\r\n世界"
	now, feed := time.Now(), newNotes()
	feed.add(toneBad, hostile, "%s", hostile)
	s := screen{now: now, notes: []note{<-feed.queue}, selected: servers - 1}
	for i := range servers {
		s.rows = append(s.rows, row{slots: 1, rates: []float64{0, 30, 12}, Status: messages.Status{
			Server: fmt.Sprint("s", i, hostile), State: messages.Down, NextRetry: now.Add(1200 * time.Millisecond),
			Breaker: messages.BreakerOpen, NextTrial: now.Add(3400 * time.Millisecond),
			Protocol: hostile, LastError: errors.New(hostile), Stderr: hostile + "\a", Skipped: servers % 2, LastSkipped: hostile,
		}})
	}
	if servers%2 == 0 {
		s.question = &question{server: hostile, message: hostile, answer: []rune(strings.Repeat("界", 99))}
	}
	return s
}

func TestScreenFitsEverySizeAndEscapesWhatServersWrote(t *testing.T) {
	for _, servers := range []int{1, 4, 15} {
		s := hostileScreen(servers)
		for _, s.width = range []int{1, 2, 5, 30, 80, 200} {
			for s.height = 1; s.height <= 40; s.height++ {
				drawn := s.render()
				if w, h := lipgloss.Size(drawn); w > s.width || h != s.height {
					t.Fatalf("%d servers take %dx%d of %dx%d", servers, w, h, s.width, s.height)
				}
				if strings.ContainsAny(drawn, "\a\r\u009b") || strings.Contains(drawn, "\x1b[2J") {
					t.Fatalf("not escaped: %q", drawn)
				}
				if s.width > 2 && s.height > len(s.footer()) && !strings.Contains(drawn, "▸") {
					t.Fatalf("the selected server is out of sight:\n%s", drawn)
				}
			}
		}
	}
}

func TestScreenCountsDownToTheRestartAndTheTrial(t *testing.T) {
	s := hostileScreen(1)
	s.width, s.height = 80, 24
	if shown := ansi.Strip(s.render()); !strings.Contains(shown, "down 1.2s") || !strings.Contains(shown, "open 3.4s") {
		t.Error(shown)
	}
}
