package config

import (
	"fmt"
	"maps"
	"strings"

	"github.com/mcpvisor/mcpvisor/internal/wire"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/transport"
)

var tenantKeys = newTable(keys{"env": (*draft).env, "headers": (*draft).headers})

func (d *draft) isolation(n *node) {
	if d.server.KeyedBy = oneOf(d, n, "shared", "client", "tenant"); d.server.KeyedBy == "shared" {
		d.server.KeyedBy = ""
	}
}

// perTenant is like [transport.Keyed]. It is data and not a function, so that a reload can tell whether it has changed.
type perTenant struct {
	base     transport.Transport
	tenants  map[string]overlay
	byClient bool
}

type overlay struct{ env, headers map[string]string }

// withTenants adds what the file gives each tenant to a transport.
func (d *draft) withTenants(base transport.Transport) transport.Transport {
	n := d.at["tenants"]
	if d.server.KeyedBy != "" && d.server.Policy.Standby {
		d.fail(d.node, "standby does not go with isolation")
	}
	if n == nil {
		return base
	} else if d.server.KeyedBy == "" {
		d.fail(n, `needs "isolation" to be "tenant" or "client", or all would share one session`)
	}
	_, isStdio := base.(transport.Stdio)
	t := perTenant{base, map[string]overlay{}, d.server.KeyedBy == "client"}
	for _, m := range d.members(n, exactly) {
		own := d.newDraft(m)
		own.object(m, tenantKeys)
		switch {
		case own.fault != nil:
			d.warnings = append(d.warnings, own.fault) // and that tenant alone goes without
		case isStdio && own.remote.Headers != nil:
			d.fail(m, "has headers, but the server has no url")
		case !isStdio && own.process.Env != nil:
			d.fail(m, "has env, but only a stdio server has a process for each tenant")
		default:
			t.tenants[m.key] = overlay{own.process.Env, own.remote.Headers}
		}
	}
	return t
}

// Dialer implements [transport.Transport]. A client's key is its tenant, a slash and more.
func (t perTenant) Dialer(settings *wire.Settings) (wire.Dialer, error) {
	tenant := settings.Key
	if cut := strings.LastIndex(tenant, "/"); t.byClient && cut >= 0 {
		tenant = tenant[:cut]
	}
	own, known := t.tenants[tenant]
	if !known && settings.Key != "" {
		return nil, fmt.Errorf("%w: the server's tenants do not include this one", messages.ErrWithheld)
	}
	remote := func(h transport.HTTP) transport.HTTP {
		h.Headers, h.HeadersFrom = overlaid(h.Headers, h.HeadersFrom, own.headers, headerIdentity)
		return h
	}
	switch base := t.base.(type) {
	case transport.Stdio:
		base.Env, base.EnvFrom = overlaid(base.Env, base.EnvFrom, own.env, exactly)
		return base.Dialer(settings)
	case transport.Managed:
		base.HTTP = remote(base.HTTP)
		return base.Dialer(settings)
	}
	return remote(t.base.(transport.HTTP)).Dialer(settings)
}

// overlaid returns copies of a server's literal and indirect values, in which a tenant's own take the place of both.
func overlaid(literal, from, own map[string]string, identity func(string) string) (newLiteral, newFrom map[string]string) {
	newLiteral, newFrom = maps.Clone(literal), maps.Clone(from)
	for name, value := range own {
		same := func(other, _ string) bool { return identity(other) == identity(name) }
		maps.DeleteFunc(newLiteral, same)
		maps.DeleteFunc(newFrom, same)
		put(&newLiteral, name, value)
	}
	return newLiteral, newFrom
}
