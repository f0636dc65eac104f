package config

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/mcpvisor/mcpvisor/internal/secret"
	"github.com/mcpvisor/mcpvisor/internal/wire"
)

func TestEachTenantGetsItsOwnValuesAndAStrangerNone(t *testing.T) {
	for _, entry := range []string{
		`{"command": "x", "env": {"K": "base"}, "isolation": "tenant", "tenants": {"ann": {"env": {"K": "anns"}}, "bob": {"env": {"K": "${UNSET_HERE}"}}}}`,
		`{"url": "https://a.example/mcp", "headers": {"X-K": "base"}, "isolation": "client", "tenants": {"ann": {"headers": {"x-k": "anns"}}}}`,
	} {
		e, _ := loadEntry(t, "mcpvisor.json", entry, Options{})
		// By tenant, that key is the name of another tenant.
		slashed := map[string]string{"client": "anns", "tenant": ""}[e.Server.KeyedBy]
		for key, want := range map[string]string{"": "base", "ann": "anns", "ann/X1": slashed, "ann/X/1": "", "bob": "", "/X1": "", "anne": ""} {
			dialer, err := e.Server.Transport.Dialer(&wire.Settings{Key: key, Secrets: new(secret.Set), Login: new(wire.Pause), Shared: new(sync.Map)})
			if equal(t, err != nil, want == ""); err == nil {
				identity, _ := dialer.(wire.Identifiable).Identity(context.Background())
				all := strings.Join(identity, " ")
				equal(t, strings.Contains(all, "=anns") || strings.Contains(all, `"anns"`), want == "anns")
				equal(t, strings.Contains(all, "=base") || strings.Contains(all, `"base"`), want == "base")
			}
		}
	}
}

func TestTenantsThatWouldShareASessionDisableTheServer(t *testing.T) {
	e, _ := loadEntry(t, "mcpvisor.json", `{"command": "x", "tenants": {"ann": {"env": {"K": "anns"}}}}`, Options{})
	equal(t, e.Enabled, false)
}
