// Package auth gets bearer tokens for remote servers.
package auth

import "github.com/mcpvisor/mcpvisor/internal/credential"

// A Provider describes a way to get a server's tokens. It holds no state, so one
// value can serve many servers.
type Provider interface {
	// Source is for the transport, and not part of the API. It checks the
	// description, does no I/O and returns at once.
	Source(credential.Target) (credential.Source, error)
}
