package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/mcpvisor/mcpvisor/messages"
)

type instruments struct {
	calls, sessions metric.Float64Histogram
	restarts        metric.Int64Counter
	gauges          metric.Registration
}

// The conventions' buckets run from 10 ms to 5 min. Local calls are quicker, and sessions last longer.
var (
	callBuckets    = []float64{0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300}
	sessionBuckets = []float64{0.1, 1, 5, 10, 30, 60, 120, 300, 1800, 3600, 21600, 86400}
)

func (t *Telemetry) register(meter metric.Meter, statuses func() []messages.Status) error {
	var errs []error
	histogram := func(name, about string, buckets []float64) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(about), metric.WithExplicitBucketBoundaries(buckets...))
		errs = append(errs, err)
		return h
	}
	gauge := func(name, unit, about string) metric.Int64Observable {
		g, err := meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(about))
		errs = append(errs, err)
		return g
	}
	t.calls = histogram("mcp.client.operation.duration", "How long calls took, with queueing, replays and questions.", callBuckets)
	t.sessions = histogram("mcp.client.session.duration", "How long sessions lasted.", sessionBuckets)
	restarts, err := meter.Int64Counter("mcpvisor.restarts", metric.WithUnit("{restart}"), metric.WithDescription("Sessions that were started to replace another."))
	t.restarts, errs = restarts, append(errs, err)
	dropped, err := meter.Int64ObservableCounter("mcpvisor.telemetry.dropped", metric.WithUnit("{report}"),
		metric.WithDescription("Spans and measurements that were lost because a provider was too slow or panicked."))
	g := gauges{
		sessions:  gauge("mcpvisor.sessions", "{session}", "Sessions by state."),
		breakers:  gauge("mcpvisor.breakers", "{session}", "Sessions by the state of their breaker."),
		queued:    gauge("mcpvisor.calls.queued", "{call}", "Calls that wait for a slot."),
		inFlight:  gauge("mcpvisor.calls.in_flight", "{call}", "Calls that hold a slot."),
		questions: gauge("mcpvisor.questions", "{question}", "Questions that wait for an answer."),
	}
	if err := errors.Join(append(errs, err)...); err != nil {
		return err
	}
	t.gauges, err = meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		g.observe(o, statuses())
		var lost int64
		for _, l := range []*lane{t.starts, t.ends, t.measures} {
			if l != nil {
				lost += l.dropped.Load()
			}
		}
		o.ObserveInt64(dropped, lost)
		return nil
	}, g.sessions, g.breakers, g.queued, g.inFlight, g.questions, dropped)
	return err
}

type gauges struct{ sessions, breakers, queued, inFlight, questions metric.Int64Observable }

// observe sums over each server's keys. It reports zeros too, so that no series comes and goes.
func (g gauges) observe(o metric.Observer, statuses []messages.Status) {
	byServer := map[string][]*messages.Status{}
	for i, s := range statuses {
		byServer[s.Server] = append(byServer[s.Server], &statuses[i])
	}
	for name, sessions := range byServer {
		states, breakers := map[messages.State]int64{}, map[messages.Breaker]int64{}
		var queued, inFlight, questions int
		for _, s := range sessions {
			states[s.State]++
			breakers[s.Breaker]++
			queued, inFlight, questions = queued+s.Queued, inFlight+s.InFlight, questions+s.Questions
		}
		server := keyServer.String(name)
		for _, state := range []messages.State{messages.Idle, messages.Starting, messages.Ready, messages.Down, messages.NeedsLogin, messages.Draining} {
			o.ObserveInt64(g.sessions, states[state], metric.WithAttributes(server, keyState.String(string(state))))
		}
		for _, state := range []messages.Breaker{messages.BreakerClosed, messages.BreakerOpen, messages.BreakerHalfOpen} {
			o.ObserveInt64(g.breakers, breakers[state], metric.WithAttributes(server, keyState.String(string(state))))
		}
		o.ObserveInt64(g.queued, int64(queued), metric.WithAttributes(server))
		o.ObserveInt64(g.inFlight, int64(inFlight), metric.WithAttributes(server))
		o.ObserveInt64(g.questions, int64(questions), metric.WithAttributes(server))
	}
}

// Started reports a server's restarts as zero, since a rate misses the step that begins a series.
func (t *Telemetry) Started(server string) {
	t.countRestarts(server, causePlanned, 0)
	t.countRestarts(server, causeFailure, 0)
}

// Restarted counts a session that replaces another.
func (t *Telemetry) Restarted(server string, afterFailure bool) {
	cause := causePlanned
	if afterFailure {
		cause = causeFailure
	}
	t.countRestarts(server, cause, 1)
}

const causePlanned, causeFailure = "planned", "failure"

func (t *Telemetry) countRestarts(server, cause string, n int64) {
	if t != nil && t.measures != nil {
		t.measures.add(func() {
			t.restarts.Add(context.Background(), n, metric.WithAttributes(keyServer.String(server), keyCause.String(cause)))
		})
	}
}

// SessionEnded measures a session that had connected. failure is nil if it was ended on purpose.
func (t *Telemetry) SessionEnded(server string, lasted time.Duration, failure error) {
	if t == nil || t.measures == nil {
		return
	}
	t.measures.add(func() {
		labels := []attribute.KeyValue{keyServer.String(server)}
		if failure != nil {
			labels = append(labels, keyError.String(causeOf(failure)))
		}
		t.sessions.Record(context.Background(), lasted.Seconds(), metric.WithAttributes(labels...))
	})
}
