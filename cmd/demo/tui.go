package main

import (
	"context"
	"errors"
	"io"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/mcpvisor/mcpvisor/cmd/demo/internal/check"
	"github.com/mcpvisor/mcpvisor/internal/text"
)

const (
	frameEvery  = 100 * time.Millisecond
	sampleEvery = 500 * time.Millisecond // of call rates
	maxSamples  = 64
	maxNotes    = 200
	maxAnswer   = 200 // characters
)

// showTree shows the live tree until the person quits or ctx ends.
func showTree(ctx context.Context, st *stage, stdout io.Writer) error {
	program := tea.NewProgram(newModel(st), tea.WithOutput(stdout), tea.WithoutSignalHandler())
	defer context.AfterFunc(ctx, program.Quit)()
	if _, err := program.Run(); err != nil && ctx.Err() == nil {
		return errors.Join(errors.New("the terminal failed"), err)
	}
	return nil
}

// A model turns keys into acts on the stage, and the stage into a screen.
type model struct {
	screen
	stage *stage

	sampled time.Time
	counted []int64 // each server's successes by then

	asking <-chan check.Result // the person's open call, if any
	prompt *prompt             // its open question, if any
}

type frameDue struct{}

func newModel(st *stage) *model {
	m := &model{stage: st, sampled: time.Now(), counted: make([]int64, len(st.servers))}
	m.seed, m.duration, m.rows = st.opts.seed, st.opts.duration, make([]row, len(st.servers))
	m.refresh()
	return m
}

func (m *model) Init() tea.Cmd {
	return tea.Tick(frameEvery, func(time.Time) tea.Msg { return frameDue{} })
}

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case frameDue:
		m.refresh()
		return m, m.Init()
	case tea.WindowSizeMsg:
		m.width, m.height = msg.Width, msg.Height
	case tea.PasteMsg:
		m.write(msg.Content)
	case tea.KeyPressMsg:
		switch key := msg.String(); {
		case key == "ctrl+c", key == "q" && m.prompt == nil:
			return m, tea.Quit
		case m.prompt != nil:
			m.edit(msg)
		default:
			m.command(key)
		}
	}
	return m, nil
}

func (m *model) View() tea.View {
	view := tea.NewView(m.render())
	view.AltScreen = true
	return view
}

func (m *model) command(key string) {
	st, n := m.stage, len(m.rows)
	switch s := st.servers[m.selected]; key {
	case "up", "shift+tab":
		m.selected = (m.selected + n - 1) % n
	case "down", "tab":
		m.selected = (m.selected + 1) % n
	case "k":
		st.inflict(s, kill)
	case "f":
		st.inflict(s, freeze)
	case "c":
		st.inflict(s, crashLoop)
	case "h":
		st.heal(s)
	case "a":
		if m.asking == nil {
			m.asking = st.ask(s)
		}
	case "p":
		st.paused.Store(!st.paused.Load())
	}
}

func (m *model) edit(key tea.KeyPressMsg) {
	switch q := m.question; key.String() {
	case "enter":
		m.respond("accept")
	case "esc":
		m.respond("decline")
	case "backspace":
		q.answer = q.answer[:max(len(q.answer)-1, 0)]
	default:
		m.write(key.Text)
	}
}

func (m *model) write(s string) {
	if q := m.question; q != nil {
		q.answer = append(q.answer, []rune(text.Line(s))...)
		q.answer = q.answer[:min(len(q.answer), maxAnswer)]
	}
}

func (m *model) respond(action string) {
	m.stage.answer(&reply{m.prompt, action, string(m.question.answer)})
	m.prompt, m.question = nil, nil
}

// refresh takes the snapshot that the screen shows. Nothing in it waits for a server.
func (m *model) refresh() {
	st := m.stage
	m.now = time.Now()
	m.elapsed, m.paused, m.faults = m.now.Sub(st.began), st.paused.Load(), st.tally.faults.Load()
	for i, s := range st.servers {
		r := &m.rows[i]
		r.Status, r.slots, r.foreign = s.session.Status(), s.slots, s.foreign()
		r.succeeded, r.failed = s.succeeded.Load(), s.failed.Load()
		_, r.held = s.handling(r.Status)
	}
	if span := m.now.Sub(m.sampled); span >= sampleEvery {
		m.sampled = m.now
		for i := range m.rows {
			r := &m.rows[i]
			r.rates = last(append(r.rates, float64(r.succeeded-m.counted[i])/span.Seconds()), maxSamples)
			m.counted[i] = r.succeeded
		}
	}
	for range len(st.notes.queue) {
		m.notes = last(append(m.notes, <-st.notes.queue), maxNotes)
	}

	select {
	case m.prompt = <-st.prompts:
		m.question = &question{server: m.prompt.Server, message: m.prompt.Params.Message}
	case <-m.asking:
		m.asking = nil
	default:
	}
	if m.prompt != nil && m.prompt.Context.Err() != nil {
		st.notes.add(toneWarn, m.prompt.Server, "the question was withdrawn")
		m.prompt, m.question = nil, nil
	}
	m.waiting = m.asking != nil
}

// last returns at most the last n elements.
func last[T any](s []T, n int) []T { return s[len(s)-min(len(s), max(n, 0)):] }
