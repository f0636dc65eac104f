package tests

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	system "github.com/zalando/go-keyring"

	"github.com/mcpvisor/mcpvisor/auth"
	"github.com/mcpvisor/mcpvisor/auth/keyring"
	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// testdata/formats has a sample of each format that a release has written. None may be changed or removed.

func TestTokensOfFormat1OpenWhole(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/formats/tokens-1")))
	system.MockInit()
	text, err := os.ReadFile("testdata/formats/keyring-1.json")
	must(t, err)
	var items map[string]string
	must(t, json.Unmarshal(text, &items))
	for name, value := range items {
		must(t, system.Set("mcpvisor", name, value))
	}

	obtained := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	want := auth.Record{
		AccessToken: "access", RefreshToken: "refresh", Obtained: obtained, Expiry: obtained.Add(time.Hour), Scope: "read write",
		Audience: "https://server.example/mcp", TokenURL: "https://issuer.example/token", ClientID: "client", AuthMethod: "client_secret_basic",
		ClientSecret: "secret", ClientExpiry: obtained.AddDate(1, 0, 0), RedirectURL: "http://127.0.0.1:8000/callback",
	}
	for _, store := range []auth.Store{auth.FileStore{Dir: dir}, keyring.Store{LockDir: t.TempDir()}} {
		var got auth.Record
		must(t, store.Update(t.Context(), want.Audience, "ann", func(all map[string]auth.Record) { got = all["https://issuer.example"] }))
		equal(t, "the record", got, want)
	}
}

func TestCachedListingOfFormat1OpensWholeWithItsNameAndDigest(t *testing.T) {
	options := supervisor.Options{CacheDir: t.TempDir()}
	_, stdio := newProcess(t, chaos.Script{})
	warm(t, options, stdio)
	files, _ := filepath.Glob(filepath.Join(options.CacheDir, "*.tools.json"))
	sample, err := os.ReadFile("testdata/formats/listing-1.json")
	must(t, err)
	must(t, os.WriteFile(files[0], sample, 0o600))

	sup := newSupervisor(t, options)
	session, err := sup.Add(supervisor.Server{Name: "notes", Transport: stdio, Lazy: true})
	must(t, err)
	equal(t, "the instructions", session.InitializeResult().Instructions, "Be brief.")
	tool := sup.Catalog().Tools()[0]
	equal(t, "the name", tool.Name, "mcp__notes__notes_find__edanfbcdqsjpso6f")
	equal(t, "the schema", string(tool.InputSchema), `{"properties":{"limit":{"maximum":100,"type":"integer"}},"type":"object"}`)
	equal(t, "the digest", tool.Digest, "sha256:d6ead90995c3bf06b544452bfed65fa657e65c3e38389c4d27b70c5b10f71568")
}
