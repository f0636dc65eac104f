package chaos

import (
	"maps"
	"slices"
	"sync"
)

// A table is a map that goroutines share. The zero value is empty.
type table[K comparable, V any] struct {
	mu    sync.Mutex
	items map[K]V
}

func (t *table[K, V]) put(key K, value V) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.items == nil {
		t.items = map[K]V{}
	}
	t.items[key] = value
}

func (t *table[K, V]) get(key K) (V, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, ok := t.items[key]
	return value, ok
}

func (t *table[K, V]) take(key K) (V, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, ok := t.items[key]
	delete(t.items, key)
	return value, ok
}

func (t *table[K, V]) values() []V {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.items))
}

func (t *table[K, V]) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.items)
}
