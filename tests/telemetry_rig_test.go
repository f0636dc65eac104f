package tests

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// An observer is OpenTelemetry's own SDK, with its output in memory.
type observer struct {
	t        *testing.T
	options  supervisor.Options
	recorder *tracetest.SpanRecorder
	reader   *sdkmetric.ManualReader
}

func observe(t *testing.T) *observer {
	o := &observer{t: t, recorder: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	o.options.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(o.recorder))
	o.options.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(o.reader))
	return o
}

// spans returns those that have ended since it was last called.
func (o *observer) spans() []sdktrace.ReadOnlySpan {
	synctest.Wait()
	defer o.recorder.Reset()
	return o.recorder.Ended()
}

func (o *observer) span() sdktrace.ReadOnlySpan {
	o.t.Helper()
	spans := o.spans()
	equal(o.t, "spans", len(spans), 1)
	return spans[0]
}

func attributeOf(span sdktrace.ReadOnlySpan, key attribute.Key) string {
	set := attribute.NewSet(span.Attributes()...)
	if value, ok := set.Value(key); ok {
		return value.String()
	}
	return ""
}

func eventsOf(span sdktrace.ReadOnlySpan) string {
	var events []string
	for _, e := range span.Events() {
		events = append(events, fmt.Sprint(e.Name, " ", e.Time.Sub(span.StartTime())))
	}
	return strings.Join(events, ", ")
}

// A point is one series: its name and labels as text, and its value or a histogram's count.
type point struct {
	series     string
	value, sum float64
}

func (o *observer) points() (points []point) {
	synctest.Wait()
	var all metricdata.ResourceMetrics
	must(o.t, o.reader.Collect(context.Background(), &all))
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			series := func(labels attribute.Set) string {
				return m.Name + "," + labels.Encoded(attribute.DefaultEncoder()) + ","
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					points = append(points, point{series(p.Attributes), float64(p.Value), 0})
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					points = append(points, point{series(p.Attributes), float64(p.Count), p.Sum})
				}
			}
		}
	}
	return points
}

// total adds up the series of a metric that have all the labels, given as "name=value".
func (o *observer) total(name string, labels ...string) (total point, series int) {
	for _, p := range o.points() {
		matches := strings.HasPrefix(p.series, name+",")
		for _, label := range labels {
			matches = matches && strings.Contains(p.series, ","+label+",")
		}
		if matches {
			total.value, total.sum, series = total.value+p.value, total.sum+p.sum, series+1
		}
	}
	return total, series
}

func (o *observer) has(want float64, name string, labels ...string) {
	o.t.Helper()
	if got, series := o.total(name, labels...); got.value != want || series == 0 {
		o.t.Fatalf("%s%v is %v in %d series, want %v; there are %v", name, labels, got.value, series, want, o.points())
	}
}

// A tapped rig keeps all that is written to its server.
type tapped struct {
	*rig
	mu      sync.Mutex
	written strings.Builder
}

func tap(t *testing.T, options supervisor.Options, script chaos.Script) *tapped {
	r, m := new(tapped), chaos.NewMemory(script)
	r.rig = add(t, newSupervisor(t, options), supervisor.Server{Name: "chaos", Transport: transport.Func(func(context.Context) (mcp.Transport, error) {
		pipe := m.Start()
		return &mcp.IOTransport{Reader: pipe, Writer: struct {
			io.Writer
			io.Closer
		}{io.MultiWriter(r, pipe), pipe}}, nil
	})}, m.Server).ready()
	return r
}

func (r *tapped) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.written.Write(p)
}

// sent returns every value of a JSON member that the server has been sent.
func (r *tapped) sent(member string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var values []string
	for _, match := range regexp.MustCompile(`"`+member+`":"(.*?)"`).FindAllStringSubmatch(r.written.String(), -1) {
		values = append(values, match[1])
	}
	return strings.Join(values, " ")
}

func traceparentOf(span sdktrace.ReadOnlySpan) string {
	return fmt.Sprintf("00-%s-%s-01", span.SpanContext().TraceID(), span.SpanContext().SpanID())
}

// A mischief runs when a span starts or ends, or a duration is recorded.
type mischief struct {
	sdktrace.SpanProcessor
	where string
	do    func()
}

func (m mischief) at(where string) {
	if m.where == where {
		m.do()
	}
}

func (m mischief) OnStart(context.Context, sdktrace.ReadWriteSpan) { m.at("start") }
func (m mischief) OnEnd(sdktrace.ReadOnlySpan)                     { m.at("end") }

func (m mischief) tracers() trace.TracerProvider {
	return sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(m))
}

func (m mischief) options() supervisor.Options {
	return supervisor.Options{TracerProvider: m.tracers(), MeterProvider: mischievousMeters{mischief: m}}
}

type (
	mischievousMeters struct {
		metricnoop.MeterProvider
		mischief
	}
	mischievousMeter struct {
		metricnoop.Meter
		mischief
	}
	mischievousHistogram struct {
		metricnoop.Float64Histogram
		mischief
	}
)

func (m mischievousMeters) Meter(string, ...metric.MeterOption) metric.Meter {
	m.at("meter")
	return mischievousMeter{mischief: m.mischief}
}

func (m mischievousMeter) Float64Histogram(string, ...metric.Float64HistogramOption) (metric.Float64Histogram, error) {
	return mischievousHistogram{mischief: m.mischief}, nil
}

func (m mischievousHistogram) Record(context.Context, float64, ...metric.RecordOption) {
	m.at("record")
}
