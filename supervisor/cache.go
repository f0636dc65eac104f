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
	"github.com/mcpvisor/mcpvisor/messages"
)

// identityWait is how long a server's token is waited for, to find its entry in the cache.
const identityWait = 250 * time.Millisecond

// ClearCache forgets the cached listings, on disk too. Servers keep the listings they have.
func (s *Supervisor) ClearCache() error { return s.cache.Clear() }

// cacheKey returns a digest of all that the server's tools may depend on, or ""
// if that cannot be known. It may block, so the keeper's actor never calls it.
func (k *keeper) cacheKey() string {
	dialer, ok := k.config.Dialer.(wire.Identifiable)
	if !ok || k.options.CacheTTL < 0 || len(k.config.Sending) > 0 {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), identityWait)
	defer cancel()
	identity, ok := dialer.Identity(ctx)
	if !ok {
		return ""
	}
	digest := sha256.New()
	if json.NewEncoder(digest).Encode([]any{identity, k.config.Client.Name, k.config.Capabilities, k.roots}) != nil {
		return ""
	}
	return hex.EncodeToString(digest.Sum(nil))
}

// loadCache runs before the keeper's actor starts.
func (k *keeper) loadCache() {
	if k.service != nil && !k.lazy {
		return // it is about to connect, and Add must not wait for a token
	}
	key := k.cacheKey()
	if key == "" {
		return
	}
	entry, err := k.cache.Load(key)
	if entry != nil {
		if k.cached, err = protocol.RestoreTools(entry.Tools); err == nil {
			k.handle.hello.Store(entry.Hello)
		}
	}
	k.warnOfCache("a cached listing was ignored", err)
}

func (k *keeper) storeCache(listing *protocol.Listing) {
	ttl := k.options.CacheTTL
	if listing.TTL > 0 {
		ttl = min(ttl, listing.TTL)
	}
	now := time.Now()
	entry := listcache.Entry{Fetched: now, Expires: now.Add(ttl), Hello: k.hello}
	k.cachedAt = now
	k.spawn(func() {
		key := k.cacheKey()
		if key == "" {
			return
		}
		entry.Tools = listing.SaveTools()
		k.warnOfCache("a listing could not be cached", k.cache.Store(key, entry, func(text string) bool {
			return !listing.Private && k.config.Secrets.Mask(text) == text
		}))
	})
}

func (k *keeper) warnOfCache(what string, err error) {
	if err != nil {
		k.config.Log.Write(zerolog.WarnLevel, func(e *zerolog.Event) { e.Err(err).Msg(what) })
	}
}

// offerCached puts the cached tools in the catalog until a session has listed its own.
func (k *keeper) offerCached() {
	if k.cached != nil {
		k.offer(messages.Tools, k.cached)
	}
}
