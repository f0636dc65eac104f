//go:build linux

package main

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
)

// relayed counts the connections open through all proxies.
var relayed atomic.Int64

// A proxy relays TCP connections to one server, and cuts or stalls them on request.
type proxy struct {
	listener net.Listener
	target   string

	mu      sync.Mutex
	clients map[*net.TCPConn]bool
	stalled chan struct{} // closed when the stall ends; nil if there is none
	held    int           // the reads that this stall has held up
}

func newProxy(target string) (*proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	return &proxy{listener: listener, target: target, clients: map[*net.TCPConn]bool{}}, err
}

// serve returns when ctx has ended, and every connection with it.
func (p *proxy) serve(ctx context.Context) {
	var relays sync.WaitGroup
	defer relays.Wait()
	context.AfterFunc(ctx, func() { _ = p.listener.Close() })
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		relays.Go(func() { p.relay(ctx, client.(*net.TCPConn)) })
	}
}

func (p *proxy) relay(ctx context.Context, client *net.TCPConn) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	hangUp := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(ctx, hangUp)()
	relayed.Add(1)
	defer relayed.Add(-1)
	p.mu.Lock()
	p.clients[client] = true
	p.mu.Unlock()

	var back sync.WaitGroup
	back.Go(func() {
		defer hangUp()
		p.copy(client, server)
	})
	p.copy(server, client)
	hangUp()
	back.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.clients, client)
}

func (p *proxy) copy(to, from net.Conn) {
	buf := make([]byte, 2<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		p.mu.Lock()
		stalled := p.stalled
		if stalled != nil {
			p.held++
		}
		p.mu.Unlock()
		if stalled != nil {
			<-stalled
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}

// cut resets every open connection, and returns how many there were.
func (p *proxy) cut() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for client := range p.clients {
		_ = client.SetLinger(0)
		if client.Close() == nil {
			n++
		}
	}
	return n
}

// stall holds all bytes in both directions until resume, which delivers them,
// even those whose sender has hung up, and returns how many reads were held.
func (p *proxy) stall() (resume func() int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalled, p.held = make(chan struct{}), 0
	return func() int {
		p.mu.Lock()
		defer p.mu.Unlock()
		close(p.stalled)
		p.stalled = nil
		return p.held
	}
}
