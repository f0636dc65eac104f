package main

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"
)

const (
	minToken      = 16
	maxTokensFile = 10 << 20
	rereadEvery   = time.Second
)

var (
	tenantName  = regexp.MustCompile(`^[\pL\pN][\pL\pN._@+-]{0,63}$`)
	bearerToken = regexp.MustCompile(`^[!-~]+$`)
)

type tokenDigest = [sha256.Size]byte

// tenants is the file of --tokens. It is read again when it changes, so that a token can be revoked.
type tenants struct {
	path string
	warn func(string)

	mu       sync.Mutex
	byToken  map[tokenDigest]string // looking a digest up tells nothing by its timing
	seen     os.FileInfo
	lookedAt time.Time
}

func openTenants(path string, warn func(string)) (*tenants, error) {
	t := &tenants{path: path, warn: warn}
	if err := t.refresh(); err != nil {
		return nil, err
	} else if len(t.byToken) == 0 {
		return nil, fmt.Errorf("%s has no token", path)
	}
	return t, nil
}

func (t *tenants) authenticate(_ context.Context, token string) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.lookedAt) > rereadEvery {
		if err := t.refresh(); err != nil {
			t.warn(fmt.Sprintf("%v (the tokens stay as they were)", err))
		}
	}
	if tenant, ok := t.byToken[sha256.Sum256([]byte(token))]; ok {
		return tenant, nil
	}
	return "", errors.New("unknown token")
}

func (t *tenants) refresh() error {
	t.lookedAt = time.Now()
	info, err := os.Stat(t.path)
	if err != nil {
		return err
	} else if t.seen != nil && os.SameFile(info, t.seen) && info.ModTime().Equal(t.seen.ModTime()) && info.Size() == t.seen.Size() {
		return nil
	}
	if t.seen = info; !info.Mode().IsRegular() || info.Size() > maxTokensFile {
		return fmt.Errorf("%s is not a regular file of up to 10 MiB", t.path)
	}
	content, err := os.ReadFile(t.path)
	if err != nil {
		return err
	}
	byToken, err := parseTenants(string(content))
	if err != nil {
		return fmt.Errorf("%s:%w", t.path, err)
	}
	t.byToken = byToken
	return nil
}

// parseTenants shows nothing of a line in its errors, since any part may be a token.
func parseTenants(content string) (map[tokenDigest]string, error) {
	byToken := map[tokenDigest]string{}
	for i, line := range strings.Split(strings.TrimPrefix(content, "\ufeff"), "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0][0] == '#' {
			continue
		} else if len(fields) != 2 || !tenantName.MatchString(fields[0]) {
			return nil, fmt.Errorf("%d: want a tenant (up to 64 letters, digits and ._@+-), a space and a token, in UTF-8", i+1)
		}
		digest := sha256.Sum256([]byte(fields[1]))
		if hexed, ok := strings.CutPrefix(fields[1], "sha256:"); ok {
			given, err := hex.DecodeString(hexed)
			if err != nil || len(given) != sha256.Size {
				return nil, fmt.Errorf("%d: sha256: must be followed by 64 hex digits", i+1)
			}
			digest = tokenDigest(given)
		} else if len(fields[1]) < minToken || !bearerToken.MatchString(fields[1]) {
			return nil, fmt.Errorf("%d: a token must have at least %d characters, all ASCII", i+1, minToken)
		}
		if other, taken := byToken[digest]; taken && other != fields[0] {
			return nil, fmt.Errorf("%d: the token is an earlier tenant's too", i+1)
		}
		byToken[digest] = fields[0]
	}
	return byToken, nil
}
