package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

// A pool is the default client's transport. It knows its connections, because
// CloseIdleConnections misses one whose last stream is still being cancelled.
type pool struct {
	*http.Transport

	mu     sync.Mutex
	conns  map[*pooledConn]struct{}
	closed bool
}

func newPool(caFile string) (*pool, error) {
	p := &pool{conns: map[*pooledConn]struct{}{}}
	p.Transport = &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         p.dial,
		TLSHandshakeTimeout: 10 * time.Second,
		// With the standard two, most of a burst's connections are closed after one request.
		MaxIdleConnsPerHost: 256,
		// An idle connection holds both. Large bodies pass them by.
		ReadBufferSize:         2 << 10,
		WriteBufferSize:        2 << 10,
		IdleConnTimeout:        90 * time.Second,
		MaxResponseHeaderBytes: 1 << 20,
		ForceAttemptHTTP2:      true,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
	}
	if caFile == "" {
		return p, nil
	}
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("CAFile: %w", err)
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("CAFile %q holds no PEM certificate", caFile)
	}
	p.TLSClientConfig = &tls.Config{RootCAs: roots}
	return p, nil
}

func (p *pool) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, errors.Join(net.ErrClosed, conn.Close())
	}
	pooled := &pooledConn{conn, p}
	p.conns[pooled] = struct{}{}
	return pooled, nil
}

func (p *pool) close() {
	p.CloseIdleConnections()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for conn := range p.conns {
		_ = conn.Conn.Close()
	}
}

type pooledConn struct {
	net.Conn
	pool *pool
}

func (c *pooledConn) Close() error {
	c.pool.mu.Lock()
	delete(c.pool.conns, c)
	c.pool.mu.Unlock()
	return c.Conn.Close()
}
