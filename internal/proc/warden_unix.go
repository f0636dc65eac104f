//go:build linux || darwin

package proc

import (
	"runtime"
	"sync"
	"syscall"
	"time"
)

// replacePause paces the replacement of watchers that die young or fail to start.
const replacePause = 100 * time.Millisecond

// Warden starts processes and sees that none outlives the host. The zero value
// is ready for use.
type Warden struct {
	shells []string // where to look for sh; nil means the usual places

	forks      chan func() // run by forkLoop; made with quit by the first Start
	quit       chan struct{}
	goroutines sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	watcher *watcher // nil while there is none
	slots   []*group // the live groups, each under the number the watcher knows it by
	free    []int    // the slots that are nil
}

// Close ends and reaps the watcher, and makes later calls of Start fail. Call
// it once every process has been stopped: it kills any that has not. It may be
// called again.
func (w *Warden) Close() error {
	w.mu.Lock()
	if !w.closed && w.quit != nil {
		close(w.quit)
	}
	w.closed = true
	for _, g := range w.slots {
		if g != nil {
			g.kill()
		}
	}
	w.dismissWatcher()
	w.mu.Unlock()
	w.goroutines.Wait()
	return nil
}

func (w *Warden) spawn(path string, spec Spec, child stdio) (g *group, err error) {
	if !w.open() {
		return nil, errWardenClosed
	}
	argv := append([]string{spec.Command}, spec.Args...)
	attr := &syscall.ProcAttr{
		Dir:   spec.Dir,
		Env:   spec.environ(),
		Files: []uintptr{child.in.Fd(), child.out.Fd(), child.err.Fd()},
		Sys:   groupAttr(syscall.SIGKILL),
	}
	done := make(chan struct{})
	fork := func() {
		defer close(done)
		if g, err = startGroup(path, argv, attr); err == nil {
			w.enrol(g)
		}
	}
	select {
	case w.forks <- fork:
		<-done
	case <-w.quit:
		return nil, errWardenClosed
	}
	if err != nil {
		return nil, explainExec(path, err)
	}
	g.openPidfd()
	return g, nil
}

// open readies the warden for a fork, so that only one write to the watcher is
// left to do after it. It reports false if the warden is closed.
func (w *Warden) open() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return false
	}
	if w.forks == nil {
		w.forks, w.quit = make(chan func()), make(chan struct{})
		w.goroutines.Go(w.forkLoop)
	}
	w.ensureWatcher()
	return true
}

// forkLoop keeps a thread to itself, because the parent-death signal fires when
// the forking thread ends, and any goroutine can end a shared one by locking it.
func (w *Warden) forkLoop() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for {
		select {
		case fork := <-w.forks:
			fork()
		case <-w.quit:
			return
		}
	}
}

func (w *Warden) enrol(g *group) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		g.kill()
		return
	}
	slot := len(w.slots)
	if last := len(w.free) - 1; last >= 0 {
		slot, w.free = w.free[last], w.free[:last]
	} else {
		w.slots = append(w.slots, nil)
	}
	w.assign(slot, g)
	g.forget = func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.free = append(w.free, slot)
		w.assign(slot, nil)
	}
}

// assign fills or empties a slot. A watcher that cannot be told is out of date,
// and is replaced. The caller holds mu.
func (w *Warden) assign(slot int, g *group) {
	w.slots[slot] = g
	if w.watcher != nil && w.watcher.tell(slot, g) != nil {
		w.dismissWatcher()
		w.ensureWatcher()
	}
}

// dismissWatcher leaves the reaping to tend. The caller holds mu.
func (w *Warden) dismissWatcher() {
	if w.watcher != nil {
		w.watcher.group.kill()
		w.watcher = nil
	}
}

// ensureWatcher starts a watcher if one is missing, and reports false if one is
// still missing. Servers run without one rather than not at all. The caller
// holds mu.
func (w *Warden) ensureWatcher() bool {
	if w.watcher != nil || w.closed {
		return true
	}
	fresh, err := startWatcher(w.shells)
	if err != nil {
		return false
	}
	w.watcher = fresh
	w.goroutines.Go(func() { w.tend(fresh) })
	for slot, g := range w.slots {
		if g != nil && fresh.tell(slot, g) != nil {
			w.dismissWatcher()
			break
		}
	}
	return true
}

// tend reaps a watcher when it ends, and sees that it has a successor.
func (w *Warden) tend(old *watcher) {
	due := time.After(replacePause)
	old.awaitEnd()
	w.mu.Lock()
	if w.watcher == old {
		w.watcher = nil
	}
	w.mu.Unlock()
	for replaced := false; !replaced; due = time.After(replacePause) {
		select {
		case <-due:
		case <-w.quit:
			return
		}
		w.mu.Lock()
		replaced = w.ensureWatcher()
		w.mu.Unlock()
	}
}
