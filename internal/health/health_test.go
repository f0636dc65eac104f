package health

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

var testConfig = Config{
	Initial: 100 * time.Millisecond, Max: 30 * time.Second, Stable: 30 * time.Second,
	Threshold: 5, Cooldown: 30 * time.Second,
}

var epoch = time.Unix(0, 0)

// TestTranscripts plays each file in testdata. A line is a time, an event, and
// after an arrow all that the machine wants done, with "wake" for the next tick.
func TestTranscripts(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("no transcripts")
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			transcript, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			m := New(testConfig)
			for n, line := range strings.Split(string(transcript), "\n") {
				line, _, _ = strings.Cut(line, "#")
				input, want, _ := strings.Cut(line, "->")
				words := strings.Fields(input)
				if len(words) == 0 {
					continue
				}
				at, err := time.ParseDuration(words[0])
				if err != nil {
					t.Fatal(err)
				}
				if got := play(m, Event(words[1]), at); got != strings.TrimSpace(want) {
					t.Fatalf("%s:%d: %s\n got: %s", file, n+1, line, got)
				}
			}
		})
	}
}

func play(m *Machine, event Event, at time.Duration) string {
	wake := m.Wake()
	do := m.Step(event, epoch.Add(at))
	var said []string
	if do.Breaker != "" {
		said = append(said, "breaker "+string(do.Breaker))
	}
	if do.Start {
		said = append(said, "start")
	}
	if do.Refuse {
		said = append(said, "refuse")
	}
	if do.Trial {
		said = append(said, "trial")
	}
	if next := m.Wake(); !next.IsZero() && !next.Equal(wake) {
		said = append(said, fmt.Sprint("wake ", next.Sub(epoch)))
	}
	return strings.Join(said, ", ")
}

func TestRestartsAreJitteredCappedAndNeverGivenUp(t *testing.T) {
	config := testConfig
	config.Jitter = 0.2
	m, now := New(config), epoch
	m.Step(Tick, now)
	delays := map[time.Duration]bool{}
	for crash := range 1000 {
		m.Step(Crashed, now)
		started := m.Step(Gone, now).Start
		delay := m.RetryAt().Sub(now)
		now = m.RetryAt()
		if !started && !m.Step(Tick, now).Start {
			t.Fatalf("no restart after crash %d", crash)
		}
		if crash > 10 {
			if delay < 24*time.Second || delay > 36*time.Second {
				t.Fatalf("crash %d waited %v, want 30s ±20%%", crash, delay)
			}
			delays[delay] = true
		}
	}
	if len(delays) < 100 {
		t.Errorf("only %d different delays", len(delays))
	}
}
