// Package supervisor keeps a host's MCP connections working. Make a [Supervisor]
// with [New], [Supervisor.Add] each server, and call it through its [Session].
// For a model, give [Supervisor.Apply] the servers of a config file, show the model
// what [Supervisor.Discover] returns, and pass its calls to [Supervisor.CallTool].
// Errors, events and status are in package [messages].
//
// # Concurrency
//
// A supervisor is a tree of protoactor actors:
//
//	root              adds servers and shuts down; not on the path of a call
//	├─ keeper         one per server, at a stable address
//	│  └─ session N   one connection; never revived: the keeper spawns N+1
//	└─ usher          finds each key its keeper, within the limits on keyed sessions
//	   └─ keeper      one per server and key, with sessions like the others
//
// A keeper holds all that must outlive a connection: the open calls, the
// backoff, the breaker and the listings. It does no I/O, runs none of the host's
// code, and never waits, so neither a server nor a callback can hold it up.
//
// Every method here is safe for concurrent use. Callbacks run on goroutines of
// their own, may call back into the supervisor, and should return when their
// context ends.
package supervisor
