// Package workers runs functions on goroutines that it reuses. A new goroutine
// has to grow its stack to encode and decode JSON, which costs a small call
// about as much as the encoding does.
package workers

import (
	"sync"
	"time"
)

// idleTime is about how long a goroutine waits for more work.
const idleTime = time.Second

// A Pool has as many goroutines as there is work for. The zero value is ready,
// and safe for concurrent use.
type Pool struct {
	mu     sync.Mutex
	idle   []chan func() // the last has the warmest stack
	sweep  *time.Timer   // set while any are idle
	closed bool
}

// Go runs f at once, like the go statement.
func (p *Pool) Go(f func()) {
	p.mu.Lock()
	n := len(p.idle)
	if n == 0 {
		p.mu.Unlock()
		go p.work(f)
		return
	}
	worker := p.idle[n-1]
	p.idle = p.idle[:n-1]
	p.mu.Unlock()
	worker <- f
}

func (p *Pool) work(f func()) {
	next := make(chan func(), 1)
	for ; f != nil; f = <-next {
		f()
		if !p.rest(next) {
			return
		}
	}
}

func (p *Pool) rest(worker chan func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return false
	}
	p.idle = append(p.idle, worker)
	if p.sweep == nil {
		p.sweep = time.AfterFunc(idleTime, func() { p.dismiss(false) })
	}
	return true
}

func (p *Pool) dismiss(forGood bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, worker := range p.idle {
		close(worker)
	}
	if p.sweep != nil {
		p.sweep.Stop()
	}
	p.idle, p.sweep, p.closed = nil, nil, p.closed || forGood
}

// Close ends the idle goroutines, and each of the others when its function returns.
func (p *Pool) Close() { p.dismiss(true) }
