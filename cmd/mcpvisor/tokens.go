package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/mcpvisor/mcpvisor/auth"
	"github.com/mcpvisor/mcpvisor/auth/keyring"
)

const storeVariable = "MCPVISOR_TOKEN_STORE"

var storeChoices = []string{"auto", "keyring", "file"}

type store struct {
	auth.Store
	name string
}

var (
	keyringStore = store{keyring.Store{}, "the system's keyring"}
	fileStore    = store{auth.FileStore{}, "a private file under your configuration directory"}
)

// tokens is the [auth.Store] of every command. It touches neither the keyring
// nor a file until a server needs it to.
type tokens struct {
	choice string

	mu sync.Mutex
	// After the latest update, keptIn names the store if it held tokens, and err
	// is why it failed. A login goes on when its tokens cannot be stored.
	keptIn string
	err    error
}

func (t *tokens) addFlag(root *cobra.Command) {
	root.PersistentFlags().StringVar(&t.choice, "token-store", cmp.Or(os.Getenv(storeVariable), "auto"),
		"keep tokens in this `STORE`: auto, keyring or file (also $"+storeVariable+")")
	// This fails only for a flag that is not defined.
	_ = root.RegisterFlagCompletionFunc("token-store", cobra.FixedCompletions(storeChoices, cobra.ShellCompDirectiveNoFileComp))
}

func (t *tokens) check() error {
	if !slices.Contains(storeChoices, t.choice) {
		return fmt.Errorf("the token store is %q, not one of %s", t.choice, some(storeChoices))
	}
	return nil
}

// Update implements [auth.Store].
func (t *tokens) Update(ctx context.Context, resource, tenant string, change func(map[string]auth.Record)) error {
	s, keptIn := t.storeFor(ctx, resource, tenant), ""
	err := s.Update(ctx, resource, tenant, func(records map[string]auth.Record) {
		if change(records); len(records) > 0 {
			keptIn = s.name
		}
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	t.keptIn, t.err = keptIn, err
	return err
}

func (t *tokens) latest() (keptIn string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.keptIn, t.err
}

// storeFor prefers the keyring, but stays with a file that an earlier login made.
func (t *tokens) storeFor(ctx context.Context, resource, tenant string) store {
	switch t.choice {
	case "keyring":
		return keyringStore
	case "file":
		return fileStore
	}
	inFile := false
	err := fileStore.Update(ctx, resource, tenant, func(records map[string]auth.Record) { inFile = len(records) > 0 })
	if err != nil || inFile || !hasKeyring() {
		return fileStore
	}
	return keyringStore
}

// all returns the stores that may hold a server's tokens.
func (t *tokens) all() []store {
	switch {
	case t.choice == "keyring":
		return []store{keyringStore}
	case t.choice == "file" || !hasKeyring():
		return []store{fileStore}
	}
	return []store{fileStore, keyringStore}
}

// hasKeyring reads an entry that is never written, so that a damaged one is not
// taken for a missing keyring.
var hasKeyring = sync.OnceValue(func() bool {
	return keyringStore.Update(context.Background(), "mcpvisor:probe", "", func(map[string]auth.Record) {}) == nil
})
