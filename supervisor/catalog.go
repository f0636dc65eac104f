package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/catalog"
	"github.com/mcpvisor/mcpvisor/internal/naming"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A shelf is one server's part of the catalog. Whoever first needs it builds it, so that a keeper does not.
type shelf struct {
	catalog func() *catalog.Catalog
	// absent maps the model-facing names of withdrawn and withheld tools to their own.
	absent func() map[string]string
}

func newShelf(server string, offered *protocol.Listing, absent []string) *shelf {
	return &shelf{
		catalog: sync.OnceValue(func() *catalog.Catalog { return catalog.New(server, offered.Tools()) }),
		absent: sync.OnceValue(func() map[string]string {
			names := make(map[string]string, len(absent))
			for _, tool := range absent {
				names[catalog.Name(server, tool)] = tool
			}
			return names
		}),
	}
}

// A snapshot is the catalog as it was when tree.shelved had a certain count.
type snapshot struct {
	shelved uint64
	*catalog.Catalog
}

// Catalog returns the tools of all servers under names that models accept. It
// waits for nothing: a server is in it from its first listing, or from the
// cache, and stays while it is down. [Supervisor.Discover] waits for them all.
func (s *Supervisor) Catalog() *catalog.Catalog {
	shelved := s.shelved.Load()
	if last := s.snapshot.Load(); last != nil && last.shelved == shelved {
		return last.Catalog
	}
	var shelves []*shelf
	for _, session := range s.Sessions() {
		shelves = append(shelves, session.tools.Load())
	}
	merged := merge(shelves)
	s.snapshot.Store(&snapshot{shelved, merged})
	return merged
}

// Discover returns the catalog once every server has a fresh listing in it, as
// [Session.ListTools] would give, or has opened its breaker, or ctx has ended. It starts the lazy servers that
// are not in the cache. The catalog is good even if the error says that some are missing.
//
// Under [WithKey] it has that key's own tools, and starts its sessions.
func (s *Supervisor) Discover(ctx context.Context) (*catalog.Catalog, error) {
	shelves, err := discover(ctx, s.Sessions())
	if settingsOf(ctx).key == "" {
		return s.Catalog(), err
	}
	return merge(shelves), err
}

// discover returns each session's shelf, or nil if it has none.
func discover(ctx context.Context, sessions []*Session) ([]*shelf, error) {
	shelves, errs := make([]*shelf, len(sessions)), make([]error, len(sessions))
	var all sync.WaitGroup
	for i, session := range sessions {
		all.Go(func() {
			o := session.do(newRequest(ctx, &mcp.ListToolsParams{}))
			shelves[i], errs[i] = cmp.Or(o.shelf, session.tools.Load()), o.err
		})
	}
	all.Wait()
	return shelves, errors.Join(errs...)
}

func merge(shelves []*shelf) *catalog.Catalog {
	var parts []*catalog.Catalog
	for _, shelf := range shelves {
		if shelf != nil {
			parts = append(parts, shelf.catalog())
		}
	}
	return catalog.Merge(parts...)
}

// CallTool calls the tool whose name in the catalog is params.Name. A tool that
// has left the catalog fails with the reason, and wraps [messages.ErrWithheld].
func (s *Supervisor) CallTool(ctx context.Context, params *mcp.CallToolParams) (*mcp.CallToolResult, error) {
	call := protocol.Clone(params).(*mcp.CallToolParams)
	session, tool, err := s.resolve(ctx, call.Name)
	if err != nil {
		return nil, err
	}
	call.Name = tool
	return session.CallTool(ctx, call)
}

func (s *Supervisor) resolve(ctx context.Context, name string) (*Session, string, error) {
	if tool, ok := s.Catalog().Find(name); ok {
		if session := s.Session(tool.Server); session != nil {
			return session, tool.Tool, nil
		}
	}
	owners := slices.DeleteFunc(s.Sessions(), func(session *Session) bool { return !naming.MayBelongTo(name, session.name) })
	shelves, err := discover(ctx, owners)
	for i, session := range owners {
		if shelf := shelves[i]; shelf != nil {
			if tool, ok := shelf.catalog().Find(name); ok {
				return session, tool.Tool, nil
			} else if tool, ok := shelf.absent()[name]; ok {
				return session, tool, nil
			}
		}
	}
	unknown := &messages.CallError{Method: "tools/call", Name: name, Delivery: messages.NotSent,
		Err: fmt.Errorf("%w: the catalog has no tool of that name", messages.ErrInvalid)}
	if failed, ok := errors.AsType[*messages.CallError](err); ok {
		unknown.Server, unknown.Err = failed.Server, failed.Err
	}
	return nil, "", unknown
}
