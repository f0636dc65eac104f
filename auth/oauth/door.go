package oauth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/mcpvisor/mcpvisor/internal/bearer"
)

const closingWords = "The application has the answer. You can close this page.\n"

func parseRedirect(raw string) (url.URL, error) {
	u, err := url.Parse(cmp.Or(raw, "http://127.0.0.1/callback"))
	if err != nil || u.Scheme != "http" || checkScheme(u, false) != nil || u.Fragment != "" {
		return url.URL{}, errors.New("RedirectURL is not an http URL on loopback, without a user name and a fragment")
	}
	return *u, nil
}

// A door is the loopback listener at which one login's browser returns.
type door struct {
	url, path string
	state     string
	server    http.Server
	answers   chan url.Values // only the first counts
	running   sync.WaitGroup
}

// listen opens a door. If it may choose the port it tries that of the earlier
// URL first, because a registration names its port.
func listen(at url.URL, earlier string) (*door, error) {
	ports := []string{cmp.Or(at.Port(), "0")}
	if u, err := url.Parse(earlier); err == nil && u.Port() != "" && ports[0] == "0" {
		ports = []string{u.Port(), "0"}
	}
	host := at.Hostname()
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	var listener net.Listener
	var err error
	for _, port := range ports {
		if listener, err = net.Listen("tcp", net.JoinHostPort(host, port)); err == nil {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	at.Host = net.JoinHostPort(at.Hostname(), port)

	d := &door{url: at.String(), path: cmp.Or(at.Path, "/"), state: rand.Text(), answers: make(chan url.Values, 1)}
	d.server = http.Server{Handler: d, ReadTimeout: 10 * time.Second, MaxHeaderBytes: 64 << 10, ErrorLog: log.New(io.Discard, "", 0)}
	d.running.Go(func() { _ = d.server.Serve(listener) })
	return d, nil
}

func (d *door) close() {
	_ = d.server.Close()
	d.running.Wait()
}

// ServeHTTP turns strangers away without ending the login, since any page in the
// browser can send a request here.
func (d *door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer := r.URL.Query()
	if r.Method != http.MethodGet || r.URL.Path != d.path || subtle.ConstantTimeCompare([]byte(answer.Get("state")), []byte(d.state)) != 1 {
		http.Error(w, "This is not the login that is under way.", http.StatusBadRequest)
		return
	}
	// The page is sent whole before the login goes on to close the door.
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Content-Length", strconv.Itoa(len(closingWords)))
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Connection", "close")
	_, _ = io.WriteString(w, closingWords)
	_ = http.NewResponseController(w).Flush()
	select {
	case d.answers <- answer:
	default:
	}
}

// await runs prompt, and waits for the browser whether or not prompt returns.
func (d *door) await(ctx context.Context, prompt func(context.Context) error) (url.Values, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	d.running.Go(func() {
		_, err := bearer.Through(ctx, bearer.NewGate(), func() (struct{}, error) { return struct{}{}, prompt(ctx) })
		if err != nil {
			cancel(fmt.Errorf("Prompt: %w", err))
		}
	})
	select {
	case answer := <-d.answers:
		return answer, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
