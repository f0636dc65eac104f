package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mcpvisor/mcpvisor/messages"
)

// KeyLimits bounds the keyed sessions of all of a supervisor's servers together.
// A zero field means its default, which is given in brackets.
type KeyLimits struct {
	// MaxSessions bounds the sessions (10,000), and MaxProcesses those that run a
	// process of their own (256). A new one evicts the longest idle, and is
	// refused with [messages.ErrOverloaded] if all are busy.
	MaxSessions, MaxProcesses int
	// StartsPerSecond is how fast they start on demand, and how many may at once
	// (50). Their calls wait meanwhile. Restarts follow each session's own backoff.
	StartsPerSecond int
	// A session with no subscription is removed when it has had no call for AbandonedAfter
	// (1 h), or when it has been down, and has had no call, for DeadAfter (1 min).
	AbandonedAfter, DeadAfter time.Duration
}

func (l KeyLimits) resolved() (KeyLimits, error) {
	err := cmp.Or(
		fill(&l.MaxSessions, "MaxSessions", 10_000),
		fill(&l.MaxProcesses, "MaxProcesses", 256),
		fill(&l.StartsPerSecond, "StartsPerSecond", 50),
		fill(&l.AbandonedAfter, "AbandonedAfter", time.Hour),
		fill(&l.DeadAfter, "DeadAfter", time.Minute),
	)
	return l, err
}

// WithKey returns a context whose calls go to key's own session, on every server
// that has a KeyedBy. Other servers ignore it. That goes for listings, pings,
// subscriptions and restarts too.
//
// A key is any text of up to 256 bytes without control characters. It appears in
// events, status and logs, so it should name a user and not be their credential.
func WithKey(ctx context.Context, key string) context.Context {
	s := settingsOf(ctx)
	s.key = key
	return s.in(ctx)
}

// KeyOf returns a context's key, or "". In a [Wrapper] or a [Requester]'s functions, it says whose session they were called for.
func KeyOf(ctx context.Context) string { return settingsOf(ctx).key }

// KeyedBy returns the server's KeyedBy, which [Supervisor.Apply] may change.
func (s *Session) KeyedBy() string { return *s.keyedBy.Load() }

// Keys returns the status of each key's session, in order of key.
func (s *Session) Keys() []messages.Status {
	reply := make(chan []*Session, 1)
	s.root.Send(s.pid, &getKeys{server: s, reply: reply})
	sessions, _ := await(reply, s.done, nil)
	statuses := make([]messages.Status, len(sessions))
	for i, session := range sessions {
		statuses[i] = session.Status()
	}
	slices.SortFunc(statuses, func(a, b messages.Status) int { return cmp.Compare(a.Key, b.Key) })
	return statuses
}

// Release removes a key's session, if it has one, as [Supervisor.Remove] does a
// server. A later call with the key starts a new one.
func (s *Session) Release(ctx context.Context, key string) error {
	if err := checkName(key); err != nil {
		return fmt.Errorf("server %q: the key %w", s.name, err)
	}
	done := make(chan error, 1)
	s.root.Send(s.pid, &dismiss{
		retire: retire{ctx: ctx, reason: messages.Released, cause: errReleased},
		server: s, key: key, done: func(err error) { done <- err },
	})
	err, _ := await(done, s.done, nil)
	return err
}
