package tests

import (
	"testing"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// So it is when a load balancer moves a client off a replica that drains.
func TestCallThatIsStillBeingAnsweredOutlastsItsExpiredSession(t *testing.T) {
	t.Parallel()
	s := newSite(t, legacyHTTP).start()
	r := s.supervise(t, transport.HTTP{}, supervisor.Policy{MaxInFlight: 2}).ready()
	open := r.start(t.Context(), chaos.Act, "open", "run", "sleep 3s") // longer than a broken link waits
	r.await(chaos.Entry{Kind: chaos.Run, ID: "open"})
	s.Expire()
	r.works("next")
	(<-open).is(t, "done open")
	equal(t, "generation", r.Status().Generation, 2)
}
