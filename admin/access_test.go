package admin_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcpvisor/mcpvisor/admin"
	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

const (
	token     = "0123456789abcdef"
	bearer    = "Authorization: Bearer " + token
	farPeer   = "Peer: 192.0.2.1:50000"
	otherName = "Host: other.example:9090"
	files     = `{"server": "files"}`
)

var metrics = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "up 1") })

func TestWithoutATokenOnlyLoopbackIsServedUnderALoopbackName(t *testing.T) {
	simulated(t, admin.Options{Metrics: metrics}, func(t *testing.T, r *rig) {
		session, _ := r.add(supervisor.Server{Name: "files"}, chaos.Script{})
		for _, header := range []string{farPeer, "Peer: unknown", otherName, "Host: localhost.example", "Host: "} {
			for _, path := range []string{"/", "/status.json", "/metrics"} {
				r.get(http.StatusForbidden, path, header)
			}
			r.restart(http.StatusForbidden, files, header)
		}
		equal(t, "generation", session.Status().Generation, 1)
		for _, header := range []string{"Host: 127.0.0.1", "Host: [::1]:9090", "Peer: [::1]:50000", "Peer: [::ffff:127.0.0.1]:50000"} {
			equal(t, "metrics", r.get(http.StatusOK, "/metrics", header), "up 1")
		}
	})
}

func TestWithATokenEveryoneNeedsIt(t *testing.T) {
	simulated(t, admin.Options{Token: token, Metrics: metrics}, func(t *testing.T, r *rig) {
		session, _ := r.add(supervisor.Server{Name: "files"}, chaos.Script{})
		for _, header := range []string{"Accept: */*", bearer + "0", "Authorization: Bearer ", "Authorization: Basic " + token, "Cookie: token=" + token} {
			r.get(http.StatusUnauthorized, "/status.json?token="+token, header)
			r.get(http.StatusUnauthorized, "/metrics", header)
			r.restart(http.StatusUnauthorized, files, header)
		}
		equal(t, "generation", session.Status().Generation, 1)
		holds(t, r.get(http.StatusOK, "/status.json", bearer, farPeer, otherName), "files")
		r.restart(http.StatusNoContent, files, bearer, farPeer, otherName)
		r.get(http.StatusOK, "/", farPeer, otherName)
	})
}

func TestWeakOrUnsendableTokenIsRefused(t *testing.T) {
	r := newRig(t, admin.Options{})
	for token, why := range map[string]string{"secret": "shorter", token + "\n": "ASCII", token + "é": "ASCII"} {
		_, err := admin.New(r.sup, admin.Options{Token: token})
		holds(t, fmt.Sprint(err), why)
	}
}

func TestProbesNeedNoTokenAndLearnNothingOfServers(t *testing.T) {
	for _, token := range []string{"", token} {
		var draining atomic.Bool
		simulated(t, admin.Options{Token: token, Ready: func() bool { return !draining.Load() }}, func(t *testing.T, r *rig) {
			r.add(supervisor.Server{Name: "sick"}, chaos.Script{FailStarts: chaos.UntilHealed})
			pass(time.Minute)
			equal(t, "readiness", r.get(http.StatusOK, "/readyz", farPeer, otherName), "ok\n")
			draining.Store(true)
			equal(t, "readiness", r.get(http.StatusServiceUnavailable, "/readyz", farPeer, otherName), "not ready\n")
			equal(t, "liveness", r.get(http.StatusOK, "/healthz", farPeer, otherName), "ok\n")
		})
	}
}

func TestClosedHandlerOrSupervisorIsNotReady(t *testing.T) {
	simulated(t, admin.Options{}, func(_ *testing.T, r *rig) {
		r.admin.Close()
		r.get(http.StatusServiceUnavailable, "/readyz")
	})
	simulated(t, admin.Options{}, func(t *testing.T, r *rig) {
		must(t, r.sup.Close(t.Context()))
		pass(0)
		r.get(http.StatusServiceUnavailable, "/readyz")
	})
}

func TestRestartIsOnlyForThePagesOwnSite(t *testing.T) {
	simulated(t, admin.Options{}, func(t *testing.T, r *rig) {
		session, _ := r.add(supervisor.Server{Name: "files"}, chaos.Script{})
		r.restart(http.StatusForbidden, files, "Sec-Fetch-Site: cross-site")
		r.restart(http.StatusForbidden, files, "Sec-Fetch-Site: same-site")
		r.restart(http.StatusForbidden, files, "Origin: http://localhost:3000")
		r.restart(http.StatusForbidden, files, "Origin: null")
		r.restart(http.StatusUnsupportedMediaType, files, "Content-Type: text/plain")
		r.get(http.StatusMethodNotAllowed, "/restart?server=files")
		equal(t, "generation", session.Status().Generation, 1)
		r.restart(http.StatusNoContent, files, "Origin: http://localhost:9090", "Sec-Fetch-Site: same-origin")
		equal(t, "generation", session.Status().Generation, 2)
	})
}

func TestRestartSaysWhatIsWrong(t *testing.T) {
	simulated(t, admin.Options{}, func(t *testing.T, r *rig) {
		_, server := r.add(supervisor.Server{Name: "files"}, chaos.Script{})
		r.restart(http.StatusBadRequest, `{"sever": "files"}`)
		holds(t, r.restart(http.StatusNotFound, `{"server": "flies"}`), `no server is named "flies"`)
		must(t, server.Set(chaos.Script{FailStarts: chaos.UntilHealed}))
		holds(t, r.restart(http.StatusBadGateway, files), "start failed")
	})
}

func TestRestartOfAKeyTouchesNoOtherAndMakesNone(t *testing.T) {
	simulated(t, admin.Options{}, func(t *testing.T, r *rig) {
		session, _ := r.add(supervisor.Server{Name: "files", KeyedBy: "user"}, chaos.Script{})
		call(supervisor.WithKey(t.Context(), "ann"), session)
		call(supervisor.WithKey(t.Context(), "bob"), session)
		before := session.Keys()
		r.restart(http.StatusNoContent, `{"server": "files", "key": "ann"}`)
		r.restart(http.StatusNotFound, `{"server": "files", "key": "cyd"}`)
		after := session.Keys()
		equal(t, "keys", len(after), 2)
		equal(t, "ann's is new", after[0].Generation > before[1].Generation, true)
		equal(t, "bob's", after[1].Generation, before[1].Generation)
	})
}

func TestHandlerMountsUnderAPrefix(t *testing.T) {
	for _, prefix := range []string{"/ops/mcp", "/ops/mcp/"} {
		r := newRig(t, admin.Options{})
		r.handler = http.StripPrefix(prefix, r.admin)
		holds(t, r.get(http.StatusOK, "/ops/mcp/"), `src="app.js"`)
		r.get(http.StatusOK, "/ops/mcp/app.js")
		r.get(http.StatusOK, "/ops/mcp/status.json")
		r.get(http.StatusNotFound, "/ops/mcp/metrics")
		holds(t, r.do(http.MethodGet, "/ops/mcp/", "").Header().Get("Content-Security-Policy"), "default-src 'none'")
	}
	r := newRig(t, admin.Options{})
	r.handler = http.StripPrefix("/ops/mcp", r.admin)
	equal(t, "where the bare prefix leads", r.do(http.MethodGet, "/ops/mcp", "").Header().Get("Location"), "./mcp/")
}
