package supervisor

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"github.com/rs/zerolog"

	"github.com/mcpvisor/mcpvisor/internal/listcache"
	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/internal/wire"
)

// identityWait is how long a server's token is waited for, to find its entry in the cache.
const identityWait = 250 * time.Millisecond

// ClearCache forgets the cached listings, on disk too. Servers keep the listings they have.
func (s *Supervisor) ClearCache() error { return s.cache.Clear() }

// cacheKey returns a digest of all that the server's tools may depend on, or ""
// if that cannot be known. It may block, so the keeper's actor never calls it.
func (s *setup) cacheKey() string {
	dialer, ok := s.config.Dialer.(wire.Identifiable)
	if !ok || s.config.Key != "" || s.options.CacheTTL < 0 || len(s.config.Sending) > 0 {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), identityWait)
	defer cancel()
	identity, ok := dialer.Identity(ctx)
	if !ok {
		return ""
	}
	digest := sha256.New()
	if json.NewEncoder(digest).Encode([]any{identity, s.config.Client.Name, s.config.Capabilities, s.roots}) != nil {
		return ""
	}
	// Once the credentials have changed, a listing may have been fetched with either.
	key := hex.EncodeToString(digest.Sum(nil))
	if s.firstKey.CompareAndSwap(nil, &key); *s.firstKey.Load() != key {
		return ""
	}
	return key
}

func (s *setup) loadCache() {
	if s.remote() != nil && (!s.described.Lazy || s.cache.Empty()) {
		return // its key takes a token, which is not worth fetching for this
	}
	key := s.cacheKey()
	if key == "" {
		return
	}
	entry, err := s.cache.Load(key)
	if entry != nil {
		if s.cached, err = protocol.RestoreTools(entry.Tools); err == nil {
			s.cachedHello = entry.Hello
		}
	}
	s.warnOfCache("a cached listing was ignored", err)
}

func (k *keeper) storeCache(listing *protocol.Listing) {
	ttl := k.options.CacheTTL
	if listing.TTL > 0 {
		ttl = min(ttl, listing.TTL)
	}
	now := time.Now()
	entry := listcache.Entry{Fetched: now, Expires: now.Add(ttl), Hello: k.hello}
	s := k.setup
	k.cachedAt = now
	k.spawn(func() {
		key := s.cacheKey()
		if key == "" {
			return
		}
		entry.Tools = listing.SaveTools()
		s.warnOfCache("a listing could not be cached", k.cache.Store(key, entry, func(text string) bool {
			return !listing.Private && k.secrets.Mask(text) == text
		}))
	})
}

func (s *setup) warnOfCache(what string, err error) {
	if err != nil {
		s.config.Log.Write(zerolog.WarnLevel, func(e *zerolog.Event) { e.Err(err).Msg(what) })
	}
}
