package gateway

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// maxKept bounds the reports that wait for a client to come back with its answer.
const maxKept = 32

func progress(ctx context.Context, p *mcp.ProgressNotificationParams) { callIn(ctx).report(p) }
func log(ctx context.Context, p *mcp.LoggingMessageParams)            { callIn(ctx).report(p) }

// report passes on progress or a log message. A question can overtake one, so between two legs it is kept.
func (x *call) report(p mcp.Params) {
	x.reporting.Lock()
	defer x.reporting.Unlock()
	if x.leg != nil {
		x.writeLocked(p)
	} else if len(x.kept) < maxKept {
		x.kept = append(x.kept, p)
	}
}

// reportTo begins a leg or, with nil, ends one.
func (x *call) reportTo(l *leg) {
	x.reporting.Lock()
	defer x.reporting.Unlock()
	if x.leg = l; l != nil {
		for _, p := range x.kept {
			x.writeLocked(p)
		}
		x.kept = nil
	}
}

func (x *call) writeLocked(report mcp.Params) {
	l := x.leg
	if l.ctx.Err() != nil {
		return
	}
	switch p := report.(type) {
	case *mcp.ProgressNotificationParams:
		if p.ProgressToken = l.token; l.token != nil {
			_ = l.session.NotifyProgress(l.ctx, p)
		}
	case *mcp.LoggingMessageParams:
		// A modern client gets only what it asked for, and a legacy one all until it says otherwise.
		if (l.level != "" || !l.modern) && !below(p.Level, l.level) {
			_, _ = x.client.send(l.ctx, "notifications/message", &mcp.ServerRequest[mcp.Params]{Session: l.session, Params: p})
		}
	}
}
