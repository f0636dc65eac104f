// Package admin shows an operator what a supervisor is doing, over HTTP:
//
//	GET  /             the status page
//	GET  /status.json  what the page shows; ?server=NAME, and &key=KEY, add stderr and tools
//	POST /restart      restart the session that the body names: {"server": NAME, "key": KEY}
//	GET  /metrics      Options.Metrics
//	GET  /healthz      200 while the program serves
//	GET  /readyz       200, or 503 once it should get no more traffic
//
// The page's links are relative, so [http.StripPrefix] mounts it anywhere.
//
// # Concurrency
//
// A [Handler] is safe for concurrent use. It has one goroutine, which follows the
// supervisor's events and samples its counts until either of them is closed.
package admin

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/mcpvisor/mcpvisor/supervisor"
)

// Options configures a [Handler]. The zero value works.
type Options struct {
	// Token is the bearer token that status, metrics and restarts need: at least 16
	// characters of printable ASCII. Without it they are served only to loopback, under
	// a loopback name, so set it if a proxy on the same machine passes on others' requests.
	Token string
	// Metrics serves /metrics, such as a Prometheus handler. Nil means 404.
	Metrics http.Handler
	// Ready reports whether the host wants traffic. Nil means always. The health of
	// servers plays no part: one that is sick must not take the others out of service.
	Ready func() bool
}

// A Handler serves one supervisor's status.
type Handler struct {
	sup     *supervisor.Supervisor
	options Options
	routes  http.Handler
	past    *past
	tools   toolCache

	life context.Context // ends when the handler or the supervisor is closed
	end  context.CancelFunc
	done chan struct{}
}

const minToken = 16

// New starts to watch a supervisor. Make it before adding servers, for the timeline to have their starts.
func New(sup *supervisor.Supervisor, options Options) (*Handler, error) {
	switch token := options.Token; {
	case sup == nil:
		return nil, errors.New("admin: the supervisor is nil")
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return nil, errors.New("admin: the token holds a space, or a character that is not printable ASCII")
	case token != "" && len(token) < minToken:
		return nil, errors.New("admin: the token is shorter than 16 characters")
	}
	h := &Handler{sup: sup, options: options, past: newPast(), done: make(chan struct{})}
	h.life, h.end = context.WithCancel(context.Background())

	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { say(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", h.serveReadiness)
	mux.Handle("GET /status.json", h.guarded(http.HandlerFunc(h.serveStatus)))
	mux.Handle("POST /restart", h.guarded(http.NewCrossOriginProtection().Handler(http.HandlerFunc(h.serveRestart))))
	if options.Metrics != nil {
		mux.Handle("GET /metrics", h.guarded(options.Metrics))
	}
	h.addPage(mux)
	h.routes = mux

	events := sup.Events(h.life)
	h.past.sample(sup)
	go func() {
		defer close(h.done)
		defer h.end()
		h.past.follow(sup, events)
	}()
	return h, nil
}

// Close stops watching, and makes /readyz fail. It leaves the supervisor alone.
func (h *Handler) Close() {
	h.end()
	<-h.done
}

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	if !strings.HasPrefix(r.URL.Path, "/") { // a stripped prefix took the slash, or there was none
		if asked, err := url.ParseRequestURI(r.RequestURI); err == nil && r.URL.Path == "" && !strings.HasSuffix(asked.Path, "/") {
			header.Set("Location", "./"+path.Base(asked.EscapedPath())+"/")
			w.WriteHeader(http.StatusTemporaryRedirect)
			return
		}
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = "/"+r.URL.Path, ""
	}
	h.routes.ServeHTTP(w, r)
}

func (h *Handler) ready() bool {
	return h.life.Err() == nil && (h.options.Ready == nil || h.options.Ready())
}

func (h *Handler) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	if h.ready() {
		say(w, http.StatusOK, "ok")
	} else {
		say(w, http.StatusServiceUnavailable, "not ready")
	}
}

func say(w http.ResponseWriter, status int, words string) { http.Error(w, words, status) }
