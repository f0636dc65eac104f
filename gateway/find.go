package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/yosida95/uritemplate/v3"

	"github.com/mcpvisor/mcpvisor/internal/guard"
	"github.com/mcpvisor/mcpvisor/internal/naming"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/internal/text"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// An index finds the items of one listing. It never changes.
type index struct {
	own       map[string]string           // by what clients call an item, what its server does
	mirrors   map[string]protocol.Mirrors // of the tools that have any
	schemes   map[string]bool
	templates func() []*regexp.Regexp
}

func (g *Gateway) newIndex(server *supervisor.Session, l listing) *index {
	x := &index{own: map[string]string{}, mirrors: map[string]protocol.Mirrors{}, schemes: map[string]bool{}}
	addURI := func(uri string) { x.own[uri], x.schemes[schemeOf(uri)] = uri, true }
	for _, t := range l.tools {
		name := g.named(server, t.Name)
		if m, err := protocol.MirrorsOf(t.InputSchema); err == nil && m != nil {
			x.mirrors[name] = m
		}
		x.own[name] = t.Name
	}
	for _, p := range l.prompts {
		x.own[g.named(server, p.Name)] = p.Name
	}
	for _, r := range l.resources {
		addURI(r.URI)
	}
	for _, t := range l.templates {
		addURI(t.URITemplate)
	}
	x.templates = sync.OnceValue(func() (patterns []*regexp.Regexp) {
		for source := range x.own {
			// A template is a server's text, and the library panics on one that it cannot compile.
			_ = guard.Do(func() error { patterns = append(patterns, uritemplate.MustNew(source).Regexp()); return nil })
		}
		return patterns
	})
	return x
}

func schemeOf(uri string) string {
	scheme, _, _ := strings.Cut(uri, ":")
	return scheme
}

// indexOf returns a view's index: the one that is kept, unless a fresh one is wanted.
func (g *Gateway) indexOf(ctx context.Context, v *view, list messages.List, fresh bool) (*index, error) {
	g.mu.Lock()
	x := v.indexes[list]
	g.mu.Unlock()
	if x != nil && !fresh {
		return x, nil
	}
	_, x, err := g.read(ctx, v, list)
	return x, err
}

var errNoServer = &messages.CallError{Delivery: messages.NotSent, Err: messages.ErrClosed}

// sole returns the view of the server that is passed through.
func (c *client) sole(ctx context.Context) (*view, error) {
	if servers := c.g.servers(); len(servers) > 0 {
		return c.attach(ctx, servers[0])
	}
	return nil, errNoServer
}

// findNamed returns where a tool or a prompt is, and its own name there.
func (c *client) findNamed(ctx context.Context, list messages.List, name string) (v *view, own string, err error) {
	if c.g.options.Server != "" {
		v, err = c.sole(ctx)
		return v, name, err
	}
	var failure error
	for _, server := range c.g.servers() {
		if !naming.MayBelongTo(name, server.Name()) {
			continue
		}
		if v, err = c.attach(ctx, server); err != nil {
			return nil, "", err
		}
		for _, fresh := range []bool{false, true} {
			x, err := c.g.indexOf(ctx, v, list, fresh)
			if own, found := x.own[name]; found {
				return v, own, nil
			} else if err != nil {
				failure = notSent(err)
				break
			}
		}
	}
	return nil, "", cmp.Or(failure, invalid("there is no %s named %q", strings.TrimSuffix(string(list), "s"), text.Head(name, 128)))
}

// notSent turns the failure of a listing into that of the call which needed it.
func notSent(err error) error {
	if failed, ok := errors.AsType[*messages.CallError](err); ok {
		return &messages.CallError{Server: failed.Server, Delivery: messages.NotSent, Err: failed.Err}
	}
	return err
}

// scheme begins a URI that says which server it belongs to.
const scheme = "mcpvisor://"

func qualified(server, uri string) string {
	return scheme + strings.ReplaceAll(url.QueryEscape(server), "+", "%20") + "/" + uri
}

// findResource returns where a resource or a template is, and its own URI there.
func (c *client) findResource(ctx context.Context, uri string) (v *view, own string, err error) {
	if c.g.options.Server != "" {
		v, err = c.sole(ctx)
		return v, uri, err
	}
	var server *supervisor.Session
	if rest, ok := strings.CutPrefix(uri, scheme); ok {
		var name string
		name, own, _ = strings.Cut(rest, "/")
		name, _ = url.PathUnescape(name)
		server = c.g.sup.Session(name)
	} else if server, own = c.ownerOf(ctx, uri, false), uri; server == nil {
		server = c.ownerOf(ctx, uri, true)
	}
	if server == nil {
		data, _ := json.Marshal(map[string]string{"uri": uri})
		return nil, "", &jsonrpc.Error{Code: codeNotFound, Message: "no server has that resource", Data: data}
	}
	v, err = c.attach(ctx, server)
	return v, own, err
}

// ownerOf returns the first server that lists a URI, or else has a template for it. Tools
// link to resources that are listed nowhere, so failing that it is the only one that could have it.
func (c *client) ownerOf(ctx context.Context, uri string, fresh bool) *supervisor.Session {
	var byTemplate, byScheme, byCapability []*supervisor.Session
	for _, server := range c.g.servers() {
		hello := server.InitializeResult()
		if hello != nil && protocol.Supports(hello, &mcp.ReadResourceParams{}) != nil {
			continue
		}
		v := c.lister(server)
		bounded, cancel := c.g.amongOthers(ctx, v)
		resources, _ := c.g.indexOf(bounded, v, messages.Resources, fresh)
		templates, _ := c.g.indexOf(bounded, v, messages.ResourceTemplates, fresh)
		cancel()
		switch {
		case resources.own[uri] != "":
			return server
		case templates.own[uri] != "", slices.ContainsFunc(templates.templates(), func(t *regexp.Regexp) bool { return t.MatchString(uri) }):
			byTemplate = append(byTemplate, server)
		case resources.schemes[schemeOf(uri)], templates.schemes[schemeOf(uri)]:
			byScheme = append(byScheme, server)
		case hello != nil:
			byCapability = append(byCapability, server)
		}
	}
	switch {
	case len(byTemplate) > 0:
		return byTemplate[0]
	case len(byScheme) == 1:
		return byScheme[0]
	case len(byScheme) == 0 && len(byCapability) == 1:
		return byCapability[0]
	}
	return nil
}

// find returns the view that a request is for, and its params as that server is to get them.
func (c *client) find(ctx context.Context, params mcp.Params) (v *view, own mcp.Params, err error) {
	own = protocol.Clone(params)
	switch p := own.(type) {
	case *mcp.CallToolParams:
		v, p.Name, err = c.findNamed(ctx, messages.Tools, p.Name)
	case *mcp.GetPromptParams:
		v, p.Name, err = c.findNamed(ctx, messages.Prompts, p.Name)
	case *mcp.ReadResourceParams:
		v, p.URI, err = c.findResource(ctx, p.URI)
	case *mcp.CompleteParams:
		if p.Ref == nil {
			return nil, nil, invalid("a completion needs a ref")
		}
		if p.Ref = new(*p.Ref); p.Ref.Type == "ref/prompt" {
			v, p.Ref.Name, err = c.findNamed(ctx, messages.Prompts, p.Ref.Name)
		} else {
			v, p.Ref.URI, err = c.findResource(ctx, p.Ref.URI)
		}
	}
	return v, own, err
}
