package chaos

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ServeStdio makes this process the next incarnation of the server in dir, for
// a program that the client under test starts by itself. It creates dir if need
// be, and otherwise carries on with its ledger. The process exits with the
// incarnation, so ServeStdio returns only if it cannot begin. The program must
// have called [Main].
func ServeStdio(dir string, script Script) error {
	if !mainCalled.Load() {
		return errNoMain
	}
	if _, err := join(dir, script); err != nil {
		return err
	}
	return runServer(dir, serveOwnStdio)
}

// OpenHTTP is like [NewHTTP], but keeps the ledger in dir as [ServeStdio] does,
// and writes to this process's stderr.
func OpenHTTP(dir string, script Script) (*HTTP, error) {
	server, err := join(dir, script)
	if err != nil {
		return nil, err
	}
	return &HTTP{Server: server, dir: dir}, nil
}

// OpenLedger returns the ledger of the server in dir, which may be running.
func OpenLedger(dir string) (*Ledger, error) {
	ledger := serverIn(dir).ledger
	if err := ledger.Err(); err != nil {
		return nil, err
	}
	return ledger, nil
}

// join returns the server in dir, with script in force. Setting the same script
// again would restart the count of FailStarts, which would then never run out.
func join(dir string, script Script) (*Server, error) {
	server := serverIn(dir)
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = errors.Join(ensureJournal(server.scripts.path), ensureJournal(server.ledger.entries.path))
	}
	if err != nil {
		return nil, fmt.Errorf("chaos: %w", err)
	}
	current, revisions, err := server.current()
	if err = errors.Join(err, server.ledger.Err()); err == nil && (revisions == 0 || current.Script != script) {
		err = server.Set(script)
	}
	return server, err
}

// ensureJournal creates a journal's file unless it exists. The file appears with
// its header in place, since another incarnation may be starting at the same time.
func ensureJournal(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), "draft")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.WriteString(journalHeader)
	if err := errors.Join(err, draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
