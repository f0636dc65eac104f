package wire

import (
	"sync"
	"time"
)

// All of a supervisor's servers together get one turn of chatter each turnTime.
const (
	turnTime = time.Millisecond
	// A turn is this many messages that are not replies, or kibibytes of stderr.
	turnSize = 256
)

// A Pacer keeps servers that flood from taking the host's processors, on which
// the other servers' calls run. Their readers wait for turns, and the full pipes
// then slow the servers themselves. The zero value is ready, and safe for concurrent use.
type Pacer struct {
	mu   sync.Mutex
	next time.Time
}

// Chatter counts what one reader has taken since its last turn.
type Chatter struct {
	*Pacer
	taken int
}

// Take counts n more, and waits for another turn if this one is used up.
func (c *Chatter) Take(n int) {
	if c.taken += n; c.taken < turnSize || c.Pacer == nil {
		return
	}
	c.taken = 0
	c.mu.Lock()
	now := time.Now()
	wait := max(c.next.Sub(now), 0)
	c.next = now.Add(wait + turnTime)
	c.mu.Unlock()
	time.Sleep(wait)
}
