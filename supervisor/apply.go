package supervisor

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// Apply makes servers the whole set. Those that are described as before are not
// touched. Changed ones drain and restart, and keep their handles, queued calls
// and subscriptions. Any others, also those from [Supervisor.Add], are removed.
//
// On return the removed servers are gone, and the old sessions of the changed
// ones; ctx bounds their draining. New sessions start in the background. A server
// that is invalid is named in the error and left as it was, and the rest are applied.
//
// Descriptions are compared by value. A function, or a pointer to anything of
// the host's, is the same only if it is the very same one.
func (s *Supervisor) Apply(ctx context.Context, servers []Server) error {
	wanted := make(map[string]bool, len(servers))
	for _, server := range servers {
		if wanted[server.Name] {
			return fmt.Errorf("server %q: Name is given twice", server.Name)
		}
		wanted[server.Name] = true
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s.applying <- struct{}{}:
		defer func() { <-s.applying }()
	case <-ctx.Done():
		return fmt.Errorf("an earlier Apply has not returned: %w", ctx.Err())
	}

	// The old go first, since the new may want their ports and files.
	sessions := s.Sessions()
	errs := make([]error, len(sessions)+len(servers))
	var all sync.WaitGroup
	for i, session := range sessions {
		if !wanted[session.name] {
			all.Go(func() { errs[i] = session.close(ctx) })
		}
	}
	all.Wait()
	for i, server := range servers {
		all.Go(func() { errs[len(sessions)+i] = s.ensure(ctx, server) })
	}
	all.Wait()
	return errors.Join(errs...)
}

func (s *Supervisor) ensure(ctx context.Context, server Server) error {
	session := s.Session(server.Name)
	if session == nil {
		_, err := s.Add(server)
		return err
	}
	if session.fingerprint == fingerprintOf(server) {
		return nil
	}
	next, err := newSetup(s.tree, server, session.secrets)
	if err != nil {
		return fmt.Errorf("server %q: %w", server.Name, err)
	}
	adopted := make(chan bool, 1)
	s.system.Root.Send(session.pid, &reconfigure{ctx: ctx, next: next, adopted: adopted})
	if ok, _ := await(adopted, session.done, false); !ok {
		next.discard()
		return fmt.Errorf("server %q: %w", server.Name, errRemoved)
	}
	session.fingerprint = next.fingerprint
	return nil
}
