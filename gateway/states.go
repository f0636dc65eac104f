package gateway

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpvisor/mcpvisor/internal/protocol"
	"github.com/mcpvisor/mcpvisor/messages"
)

// A state is what a requestState stands for: a call that waits, or a modern server's own state.
type state struct {
	call    *call
	servers string
}

// states holds one client's. A requestState is only a random name in here, so it
// cannot be forged or used by another client, and taking it out makes it single-use.
type states struct {
	mu      sync.Mutex
	byToken map[string]*kept
	bytes   int
	closed  bool
}

type kept struct {
	state
	request [sha256.Size]byte
	alarm   *time.Timer
}

const (
	stateLife = 15 * time.Minute
	// Each state counts as minStateBytes more than it has, so a client can have 1,024.
	maxStateBytes, minStateBytes = 16 << 20, 16 << 10
)

func (s state) size() int { return minStateBytes + len(s.servers) }

func (s state) drop() {
	if s.call != nil {
		s.call.cancel()
	}
}

// keep returns a requestState for s, which is good for the same request only.
// Meanwhile the call counts as open, and its client as present.
func (c *client) keep(s state, request mcp.Params) (string, error) {
	all, token := &c.states, rand.Text()
	k := &kept{state: s, request: digest(request)}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.closed || all.bytes+s.size() > maxStateBytes {
		s.drop()
		return "", fmt.Errorf("%w: too many questions wait for this client's answers", messages.ErrOverloaded)
	}
	c.g.mu.Lock()
	c.holds, c.g.calls = c.holds+1, c.g.calls+1
	c.g.mu.Unlock()
	if all.byToken == nil {
		all.byToken = map[string]*kept{}
	}
	all.byToken[token], all.bytes = k, all.bytes+s.size()
	k.alarm = time.AfterFunc(stateLife, func() {
		if _, err := all.take(token, request); err == nil {
			s.drop()
			c.forgetState()
		}
	})
	return token, nil
}

// forgetState undoes the counts of keep.
func (c *client) forgetState() {
	c.letGo()
	c.g.endCall()
}

func (all *states) take(token string, request mcp.Params) (state, error) {
	sum := digest(request)
	all.mu.Lock()
	defer all.mu.Unlock()
	k := all.byToken[token]
	if k == nil || k.request != sum {
		return state{}, invalid("the requestState is not one that this client was given for this request, or has been used, or has expired: " +
			"the call may have run in part, so check its effect before starting it again")
	}
	delete(all.byToken, token)
	all.bytes -= k.size()
	k.alarm.Stop()
	return k.state, nil
}

// clearStates follows a client's leaving, which has ended its calls.
func (c *client) clearStates() {
	all := &c.states
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, k := range all.byToken {
		k.alarm.Stop()
		c.forgetState()
	}
	all.byToken, all.closed = nil, true
}

// digest is the same for all rounds of a request, however its JSON is spelled.
func digest(request mcp.Params) [sha256.Size]byte {
	bare := protocol.Continue(request, nil, "")
	bare.SetMeta(nil)
	if p, ok := bare.(*mcp.CallToolParams); ok {
		var arguments map[string]any
		if raw, _ := p.Arguments.(json.RawMessage); json.Unmarshal(raw, &arguments) != nil || len(arguments) == 0 {
			arguments = nil
		}
		p.Arguments = arguments
	}
	method, _ := protocol.Method(bare)
	encoded, _ := json.Marshal(bare)
	return sha256.Sum256(append(encoded, method...))
}
