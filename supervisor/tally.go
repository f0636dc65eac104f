package supervisor

import (
	"math"
	"sync"
	"time"
)

// Durations are counted in buckets that begin at 16 µs, four to a doubling. The last takes all above an hour.
const (
	quickest    = 16 * time.Microsecond
	perDoubling = 4
	buckets     = 28 * perDoubling
)

// A Tally counts what a server has done since it was added, for all its keys
// together. Its calls are those of tools, prompts, resources and completions.
type Tally struct {
	// Calls counts those that have ended. Of them, Failed ended with an error,
	// and ToolErrors with a result that has IsError set.
	Calls, Failed, ToolErrors uint64
	// Restarts counts the sessions that were started to replace another.
	Restarts uint64

	took [buckets]uint64
}

// Tally returns the server's counts. It never waits, and needs no MeterProvider.
func (s *Session) Tally() Tally {
	s.tally.mu.Lock()
	defer s.tally.mu.Unlock()
	return s.tally.Tally
}

// Since returns what was counted after an earlier tally of the same handle.
func (t Tally) Since(earlier Tally) Tally {
	t.Calls -= earlier.Calls
	t.Failed -= earlier.Failed
	t.ToolErrors -= earlier.ToolErrors
	t.Restarts -= earlier.Restarts
	for i, n := range earlier.took {
		t.took[i] -= n
	}
	return t
}

// Latency returns the time within which a share of the calls ended, such as 0.95
// of them. It is right to within a tenth, and zero if there were no calls.
func (t Tally) Latency(share float64) time.Duration {
	rank, seen := min(max(math.Ceil(share*float64(t.Calls)), 1), float64(t.Calls)), uint64(0)
	for i, n := range t.took {
		if seen += n; n > 0 && float64(seen) >= rank {
			return time.Duration(float64(quickest) * math.Exp2((float64(i)+0.5)/perDoubling))
		}
	}
	return 0
}

// A sharedTally is written by the keepers of a server and of its keys, and by the usher.
type sharedTally struct {
	mu sync.Mutex
	Tally
}

func (t *sharedTally) countCall(took time.Duration, failed, toolError bool) {
	bucket := min(int(perDoubling*math.Log2(float64(max(took, quickest))/float64(quickest))), buckets-1)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Calls++
	t.took[bucket]++
	if failed {
		t.Failed++
	} else if toolError {
		t.ToolErrors++
	}
}

func (t *sharedTally) countRestart() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Restarts++
}
