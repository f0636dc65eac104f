package config

import (
	"testing"

	"github.com/mcpvisor/mcpvisor/internal/apifile"
)

func TestAPIIsAsRecorded(t *testing.T) {
	var lines []string
	for prefix, keys := range map[string]table{
		"": serverKeys, "defaults.": defaultKeys, "confine.": confineKeys, "oauth.": newTable(ownOAuthKeys),
		"tokenCommand.": tokenKeys, "tools.": newTable(filterKeys), "tenants.*.": tenantKeys,
	} {
		for _, name := range keys.names {
			lines = append(lines, prefix+name)
		}
	}
	apifile.Check(t, "../api/config.txt", lines)
}
