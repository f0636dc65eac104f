// Package messages is mcpvisor's vocabulary: the messages that a host's actors
// exchange with a server's keeper, and the states, events and errors that every
// host sees.
//
// It holds data only, and starts no goroutine. Messages travel as pointers, and nobody changes one, or
// anything it points to, after sending it.
package messages
