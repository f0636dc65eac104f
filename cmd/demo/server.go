package main

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// A role describes one of the chaos servers.
type role struct {
	name  string
	era   chaos.Era
	slots int           // calls in flight
	work  time.Duration // how long an ordinary call takes
}

var roles = []role{
	{"files", chaos.Legacy, 1, 15 * time.Millisecond},
	{"browser", chaos.Legacy, 4, 20 * time.Millisecond},
	{"database", chaos.Modern, 1, 20 * time.Millisecond},
	{"search", chaos.Modern, 8, 80 * time.Millisecond},
}

// chaosPolicy is scaled down until backoff, probes and the breaker each take about a second.
var chaosPolicy = supervisor.Policy{
	StartTimeout: 3 * time.Second, CallTimeout: 700 * time.Millisecond,
	KeepAlive: time.Second, ProbeTimeout: 500 * time.Millisecond,
	BackoffInitial: 200 * time.Millisecond, BackoffMax: 2 * time.Second, BackoffReset: time.Second,
	BreakerThreshold: 3, BreakerCooldown: 2 * time.Second,
	ExitWait: 200 * time.Millisecond, TermWait: 300 * time.Millisecond,
	MaxMessageBytes: 256 << 10,
}

// foreignPolicy is quick enough to watch, and leaves a real server time to start.
var foreignPolicy = supervisor.Policy{
	KeepAlive: 2 * time.Second, ProbeTimeout: 2 * time.Second,
	BackoffInitial: 500 * time.Millisecond, BackoffMax: 4 * time.Second, BackoffReset: 5 * time.Second,
	BreakerThreshold: 3, BreakerCooldown: 4 * time.Second,
	ExitWait: time.Second, TermWait: time.Second,
}

// A server is a supervised server, with the means to harm and heal it.
type server struct {
	role
	session *supervisor.Session
	chaos   *chaos.Process // nil for a foreign server: one of the user's own

	succeeded, failed atomic.Int64

	// mu settles between the person and the injector: the person wins.
	mu      sync.Mutex
	touches int    // how often the person has acted on it
	held    string // the person's fault that lasts until healed, if any
	stopped int    // the foreign process that the person has frozen, if any
}

func addChaos(sup *supervisor.Supervisor, dir string, r role) (*server, error) {
	process, err := chaos.NewProcess(filepath.Join(dir, r.name), chaos.Script{Era: r.era})
	if err != nil {
		return nil, err
	}
	command, args := process.Command()
	policy := chaosPolicy
	policy.MaxInFlight = r.slots
	session, err := sup.Add(supervisor.Server{Name: r.name, Transport: transport.Stdio{Command: command, Args: args}, Policy: policy})
	return &server{role: r, session: session, chaos: process}, err
}

func addForeign(sup *supervisor.Supervisor, spec supervisor.Server) (*server, error) {
	spec.Policy = foreignPolicy
	session, err := sup.Add(spec)
	return &server{role: role{name: spec.Name, slots: 1}, session: session}, err
}

func (s *server) foreign() bool { return s.chaos == nil }

func healthy(status messages.Status) bool {
	return status.State == messages.Ready && status.Breaker == messages.BreakerClosed
}

var errNoProcess = errors.New("it has no process just now")

// kill ends the process that the supervisor started, and leaves the rest of its group to the supervisor.
func (s *server) kill() error {
	pid := s.session.Status().PID
	if pid <= 0 {
		return errNoProcess
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer process.Release() //nolint:errcheck // it only frees a handle
	return process.Kill()
}

// touch notes that the person is acting on the server.
func (s *server) touch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.touches++
}

// handling returns how often the person has acted, and which fault of theirs is in force.
func (s *server) handling(status messages.Status) (touches int, held string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.foreign() && s.stopped != status.PID {
		return s.touches, "" // the frozen process has been replaced
	}
	return s.touches, s.held
}

// script is for the injector, and does nothing while the person holds the server.
func (s *server) script(script chaos.Script) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held != "" {
		return nil
	}
	script.Era = s.era
	return s.chaos.Set(script)
}

// hold puts a fault of the person's in force until heal. A foreign server can only be frozen.
func (s *server) hold(f fault) (err error) {
	pid := s.session.Status().PID
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.foreign():
		f.script.Era = s.era
		err = s.chaos.Set(f.script)
	case !f.script.Frozen:
		err = errors.New("your own server can only be killed or frozen")
	case pid <= 0:
		err = errNoProcess
	default:
		s.stopped, err = pid, suspendGroup(pid)
	}
	if err == nil {
		s.held = f.name
	}
	return err
}

func (s *server) heal() error {
	pid := s.session.Status().PID
	s.mu.Lock()
	defer s.mu.Unlock()
	held := s.held
	s.held = ""
	switch {
	case !s.foreign():
		return s.chaos.Heal()
	case held != "" && s.stopped == pid:
		return resumeGroup(pid)
	}
	return nil
}
