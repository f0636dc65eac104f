package chaos

import "time"

// A Script is the behaviour of a whole server. The zero value is a healthy
// server that speaks both eras. A running incarnation follows changes, except
// to the fields that concern its start.
//
// Each field that fires records a [Fault], named in parentheses.
type Script struct {
	// Era is fixed for an incarnation when it starts.
	Era Era
	// ExtraTools adds tools like [Act], named extra-0, extra-1 and so on.
	ExtraTools int
	// PageSize is the number of tools on a page. Zero means a single page.
	PageSize int
	// TTL is sent as ttlMs with modern listings.
	TTL time.Duration

	// Banner is a line written to stdout at the start (banner).
	Banner string
	// BOM puts a byte order mark before all other output (bom).
	BOM bool
	// SlowStart is the wait before stdin is first read (slow-start).
	SlowStart time.Duration
	// SlowFirstReply delays an incarnation's first request, and no other
	// (slow-first-reply).
	SlowFirstReply time.Duration
	// FailStarts is how many starts crash before reading anything, counted
	// from when the script is set, or [UntilHealed] (fail-start).
	FailStarts int
	// CrashAfterHandshake, if positive, is how long an incarnation lives after
	// notifications/initialized or its first server/discover
	// (crash-after-handshake).
	CrashAfterHandshake time.Duration

	// IgnoreDiscover leaves server/discover unanswered (ignore-discover).
	IgnoreDiscover bool
	// ExitOnDiscover crashes on server/discover (exit-on-discover).
	ExitOnDiscover bool
	// IgnorePings leaves ping unanswered, and also server/discover after the
	// handshake, which is how a modern client pings (ignore-ping).
	IgnorePings bool
	// Frozen servers read, but say and run nothing until healed (frozen).
	Frozen bool

	// IgnoreEOF keeps a process alive after its stdin closes (ignore-eof).
	IgnoreEOF bool
	// IgnoreSIGTERM keeps a process alive after SIGTERM (ignore-sigterm).
	IgnoreSIGTERM bool

	// Listing is how tools/list goes wrong, if at all (its value).
	Listing Listing
	// MalformedTool lists, second, a tool named "malformed" whose description
	// and schema have the wrong types (malformed-tool).
	MalformedTool bool
}

// UntilHealed is the value of [Script.FailStarts] that makes a crash loop.
const UntilHealed = -1

// An Era says which revisions of the protocol a server speaks.
type Era string

// The eras.
const (
	BothEras Era = ""       // whichever the client opens with
	Legacy   Era = "legacy" // 2025-11-25 and earlier
	Modern   Era = "modern" // 2026-07-28
)

// A Listing is a way for tools/list to go wrong. The zero value is none.
type Listing string

// The faults of a listing.
const (
	ListCycle   Listing = "list-cycle"   // the last page leads back to the first
	ListEndless Listing = "list-endless" // there is always another page of new tools
	ListError   Listing = "list-error"   // error -32603
	ListHang    Listing = "list-hang"    // no answer
)

// A revision is a script with the moment it was set.
type revision struct {
	Script Script `json:"script"`
	Starts int    `json:"starts"` // how many incarnations came before it
}

func (r revision) failsStart(incarnation int) bool {
	n := r.Script.FailStarts
	return n < 0 || n > 0 && incarnation-r.Starts <= n
}
