package auth_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/mcpvisor/mcpvisor/auth"
)

const resource = "https://server.test/mcp"

type records = map[string]auth.Record

func update(t *testing.T, s auth.Store, resource, tenant string, change func(records)) {
	t.Helper()
	if err := s.Update(t.Context(), resource, tenant, change); err != nil {
		t.Fatal(err)
	}
}

func onlyFile(t *testing.T, s auth.FileStore) string {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(s.Dir, "*.json*"))
	if len(files) != 1 {
		t.Fatalf("the store holds %q", files)
	}
	return files[0]
}

func TestFileStoreIsPrivateAndKeepsKeysApart(t *testing.T) {
	s := auth.FileStore{Dir: filepath.Join(t.TempDir(), "tokens")}
	want := records{"one": {AccessToken: "1"}, "two": {AccessToken: "2"}}
	update(t, s, resource, "a", func(all records) { maps.Copy(all, want) })
	for key, want := range map[[2]string]records{{resource, "a"}: want, {resource, "b"}: {}, {resource + "a", ""}: {}} {
		update(t, s, key[0], key[1], func(got records) {
			if !maps.Equal(got, want) {
				t.Errorf("%q holds %v", key, got)
			}
		})
	}
	for _, path := range []string{s.Dir, onlyFile(t, s)} {
		if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func TestNewerOrDamagedFileIsNeverOverwritten(t *testing.T) {
	for content, words := range map[string]string{
		`{"version":2,"issuers":["hush"]}`: "version 2",
		`{"version":1,"issuers":["hush"]}`: "damaged",
		`{"version":1,"issuers":{"hush`:    "damaged",
		`{"version":1}`:                    "damaged",
		``:                                 "damaged",
	} {
		s := auth.FileStore{Dir: t.TempDir()}
		update(t, s, resource, "", func(all records) { all["issuer"] = auth.Record{} })
		path := onlyFile(t, s)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		err := s.Update(t.Context(), resource, "", func(all records) { all["issuer"] = auth.Record{Scope: "new"} })
		wantFailure(t, err, words)
		wantFailure(t, err, path)
		if got, _ := os.ReadFile(path); string(got) != content {
			t.Errorf("%s became %s", content, got)
		}
	}
}

func TestUpdateHoldsUpOnlyItsOwnKey(t *testing.T) {
	s := auth.FileStore{Dir: t.TempDir()}
	update(t, s, resource, "a", func(records) {
		update(t, s, resource, "b", func(records) {})
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		err := s.Update(ctx, resource, "a", func(records) { t.Error("two updates overlap") })
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}
