// Command soak holds a supervisor to its promises under lasting abuse.
//
//	go run ./tests/soak -duration 10m
//
// Two hundred requesters call 50 chaos server processes, which are killed and
// stopped, and whose sockets are cut and stalled. One more server is left in
// peace, and must see no failed call. The run is a series of rounds. After each
// the faults are healed, every server must answer again by itself, and the
// host is measured at rest. At the end each call's outcome is compared with its
// server's ledger. The figures come last, and a violation gives exit status 1.
//
// It needs Linux, and about 400 bytes of temporary disk for each call.
//
// # Concurrency
//
// The supervisor, the requesters and the proxies share this process. Outcomes
// go to files and ledgers are read only after the last measurement, so the heap
// holds nothing that grows with the run. A round owns its requesters' and its
// faults' goroutines, and the fleet owns those of the proxies and remote servers.
package main
