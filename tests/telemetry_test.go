package tests

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/mcpvisor/mcpvisor/chaos"
	"github.com/mcpvisor/mcpvisor/messages"
	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

const (
	callDuration    = "mcp.client.operation.duration"
	sessionDuration = "mcp.client.session.duration"
	remoteParent    = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01"
)

func TestSpanContinuesTheCallersTraceAndGoesToTheServer(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		o := observe(t)
		r := tap(t, o.options, chaos.Script{Era: era})
		ctx := propagation.TraceContext{}.Extract(t.Context(), propagation.MapCarrier{"traceparent": remoteParent, "tracestate": "a=b"})
		params := &mcp.CallToolParams{Name: chaos.Act, Meta: mcp.Meta{"traceparent": remoteParent, "tracestate": "stale=1", "baggage": "c=d"}}
		_, err := r.CallTool(ctx, params)
		must(t, err)

		span := o.span()
		equal(t, "name", span.Name(), "tools/call act")
		equal(t, "kind", span.SpanKind(), trace.SpanKindClient)
		equal(t, "status", span.Status().Code, codes.Unset)
		equal(t, "parent", span.Parent().SpanID().String(), "00f067aa0ba902b7")
		equal(t, "server", attributeOf(span, "mcpvisor.server"), "chaos")
		equal(t, "protocol", attributeOf(span, "mcp.protocol.version"), r.Status().Protocol)
		equal(t, "traceparent", r.sent("traceparent"), traceparentOf(span))
		equal(t, "baggage", r.sent("baggage"), "c=d")
		equal(t, "the caller's own _meta", params.Meta["traceparent"], any(remoteParent))

		_, err = r.CallTool(t.Context(), params)
		must(t, err)
		equal(t, "tracestate, which a new trace has none of", r.sent("tracestate"), "a=b")
	})
}

func TestWithoutATracerNoTraceContextIsSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := observe(t)
		r := tap(t, supervisor.Options{MeterProvider: o.options.MeterProvider}, chaos.Script{})
		ctx, _ := o.options.TracerProvider.Tracer("host").Start(t.Context(), "turn")
		r.call(ctx, chaos.Act, "a").is(t, "done a")
		equal(t, "traceparent", r.sent("traceparent"), "")
		o.has(1, callDuration)
	})
}

func TestQueueingReplaysAndQuestionsAreEventsOfOneSpan(t *testing.T) {
	inBothEras(t, func(t *testing.T, era chaos.Era) {
		o := observe(t)
		r := tap(t, o.options, chaos.Script{Era: era})
		first := r.queue(t.Context(), chaos.Act, "first", "sleep 2s")
		r.call(t.Context(), chaos.Read, "second", "once sleep 1s", "once crash").is(t, "done second")
		(<-first).is(t, "done first")
		spans := o.spans()
		equal(t, "spans", len(spans), 2)
		equal(t, "events", eventsOf(spans[1]), "queued 0s, sent 2s, queued 3s, replayed 3s")
		equal(t, "attempts with its id", strings.Count(r.sent("traceparent"), traceparentOf(spans[1])), 2)

		ctx := supervisor.WithRequester(t.Context(), supervisor.Requester{Elicit: func(context.Context, *mcp.ElicitParams) (*mcp.ElicitResult, error) {
			time.Sleep(5 * time.Second)
			return &mcp.ElicitResult{Action: "decline"}, nil
		}})
		must(t, r.call(ctx, chaos.Act, "third", "ask").err)
		span := o.span()
		equal(t, "the question is among "+eventsOf(span), strings.HasPrefix(eventsOf(span), "queued 0s, sent 0s, question asked 0s, question ended 5s"), true)
		equal(t, "duration", span.EndTime().Sub(span.StartTime()), 5*time.Second)
	})
}

func TestActorsCallsAreTracedAndKeepTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := observe(t)
		delays := make(chan time.Duration, 3)
		for _, d := range []time.Duration{30, 20, 10} {
			delays <- d * time.Millisecond
		}
		o.options.TracerProvider.(*sdktrace.TracerProvider).RegisterSpanProcessor(mischief{where: "start", do: func() { time.Sleep(<-delays) }})
		r, a := withActorAnd(t, chaos.Modern, slog.DiscardHandler, o.options)
		r.ready()
		for _, id := range []string{"a", "b", "c"} {
			a.send(toolCall(id))
			synctest.Wait()
		}
		for _, id := range []string{"a", "b", "c"} {
			equal(t, "the next result", textOf(receive[*messages.Result](t, a).Value.(*mcp.CallToolResult)), "done "+id)
		}
		equal(t, "spans", len(o.spans()), 3)
	})
}

func TestWrappedCallHasOneSpanAndCountsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := observe(t)
		o.options.Wrap = func(ctx context.Context, _ string, params mcp.Params, next supervisor.Next) (mcp.Result, error) {
			_, _ = next(ctx, params)
			return next(ctx, params)
		}
		r := tap(t, o.options, chaos.Script{})
		r.call(t.Context(), chaos.Read, "a").is(t, "done a")
		parent := traceparentOf(o.span())
		equal(t, "traceparent", r.sent("traceparent"), parent+" "+parent)
		o.has(1, callDuration)
		equal(t, "tally", r.Tally().Calls, 1)
	})
}

func TestCallsAreMeasuredByOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := observe(t)
		r := tap(t, o.options, chaos.Script{})
		for _, c := range []struct{ step, kind, delivery, code string }{
			{"sleep 500ms", "", "", ""},
			{"is-error", "tool_error", "", ""},
			{"error -32603", "-32603", "answered", "-32603"},
			{"error 4711", "jsonrpc_error", "answered", "4711"},
			{"hang", "deadline_exceeded", "unknown", ""},
			{"crash", "connection_lost", "unknown", ""},
		} {
			r.call(within(t, time.Second), chaos.Act, c.step, c.step)
			span := o.span()
			equal(t, "error.type", attributeOf(span, "error.type"), c.kind)
			equal(t, "delivery", attributeOf(span, "mcpvisor.delivery"), c.delivery)
			equal(t, "code", attributeOf(span, "rpc.response.status_code"), c.code)
			if equal(t, "failed", span.Status().Code == codes.Error, c.kind != ""); c.kind != "" {
				o.has(1, callDuration, "error.type="+c.kind, "gen_ai.tool.name=act", "mcpvisor.server=chaos")
			}
		}
		all, _ := o.total(callDuration)
		equal(t, "calls and their seconds", all, point{"", 6, 1.5})

		r.call(t.Context(), "", "nameless").failed(t, messages.NotSent)
		equal(t, "a refused call's span", o.span().Name(), "tools/call")
		o.has(1, callDuration, "error.type=invalid", "mcpvisor.delivery=not_sent")
		must(t, r.Ping(t.Context(), nil))
		equal(t, "a ping's span", o.span().Name(), "ping")

		tally := r.Tally()
		equal(t, "calls, failures, tool errors, restarts", [4]uint64{tally.Calls, tally.Failed, tally.ToolErrors, tally.Restarts}, [4]uint64{7, 5, 1, 1})
	})
}

func TestTallyGivesLatencyWithinATenth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, chaos.Script{}, supervisor.Policy{}).ready()
		r.call(t.Context(), chaos.Act, "old", "sleep 1m")
		before := r.Tally()
		equal(t, "the latency of no calls", before.Since(before).Latency(0.5), 0)
		for i := 1; i <= 100; i++ {
			r.call(t.Context(), chaos.Act, fmt.Sprint(i), fmt.Sprintf("sleep %dms", i))
		}
		for share, want := range map[float64]time.Duration{0: time.Millisecond, 0.5: 50 * time.Millisecond, 0.95: 95 * time.Millisecond, 1: 100 * time.Millisecond} {
			if got := r.Tally().Since(before).Latency(share); (got - want).Abs() > want/10 {
				t.Errorf("Latency(%v) is %v, want about %v", share, got, want)
			}
		}
	})
}

func TestSessionsRestartsBreakersAndQueuesAreMeasured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := observe(t)
		r := addInMemory(t, newSupervisor(t, o.options), supervisor.Server{Name: "chaos", Policy: supervisor.Policy{BreakerThreshold: 2}}, chaos.Script{}).ready()
		o.has(1, "mcpvisor.sessions", "mcpvisor.state=ready")
		o.has(0, "mcpvisor.sessions", "mcpvisor.state=down")
		o.has(0, "mcpvisor.restarts", "mcpvisor.cause=failure")
		o.has(0, "mcpvisor.restarts", "mcpvisor.cause=planned")
		for _, id := range []string{"a", "b", "c"} {
			r.queue(t.Context(), chaos.Act, id, "sleep 1s")
		}
		o.has(1, "mcpvisor.calls.in_flight")
		o.has(2, "mcpvisor.calls.queued")
		pass(time.Minute)
		must(t, r.Restart(t.Context()))
		o.has(1, "mcpvisor.restarts", "mcpvisor.cause=planned")
		ended, _ := o.total(sessionDuration)
		equal(t, "sessions and their seconds", ended, point{"", 1, 60})

		must(t, r.server.Set(chaos.Script{FailStarts: chaos.UntilHealed}))
		r.call(t.Context(), chaos.Act, "d", "crash")
		o.has(1, sessionDuration, "error.type=connection_lost")
		o.has(2, sessionDuration)
		o.has(1, "mcpvisor.restarts", "mcpvisor.cause=failure")
		o.has(1, "mcpvisor.breakers", "mcpvisor.state=open")
		o.has(1, "mcpvisor.sessions", "mcpvisor.state=down")
	})
}

func TestTelemetryHoldsNoArgumentAndNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := observe(t)
		o.options.KeyLimits.MaxProcesses = 2
		r := keyed(t, chaos.Script{Resources: true}, o.options, supervisor.Policy{})
		r.call(r.as("private-ann"), chaos.Act, "private-id", "private-step").failed(t, messages.Answered)
		_, err := r.ReadResource(r.as("private-ann"), &mcp.ReadResourceParams{URI: "chaos://private-uri"})
		failedWith(t, err, messages.Answered)
		r.call(r.as("private-bob"), chaos.Act, "b", "stderr private-stderr", "crash").failed(t, messages.Unknown)
		r.queue(r.as("private-ann"), chaos.Act, "c", "sleep 1s")
		r.queue(r.as("private-bob"), chaos.Act, "d", "sleep 1s")
		r.call(r.as("private-cyd"), chaos.Act, "e").failed(t, messages.NotSent, messages.ErrOverloaded)
		o.has(2, "mcpvisor.calls.in_flight")
		pass(time.Second)
		o.has(1, callDuration, "error.type=overloaded")
		o.has(6, callDuration)
		equal(t, "the tally of all keys", r.Tally().Calls, 6)

		spans := tracetest.SpanStubsFromReadOnlySpans(o.spans())
		equal(t, "spans", len(spans), 6)
		all := fmt.Sprint(o.points())
		for _, span := range spans {
			for _, e := range span.Events {
				span.Attributes = append(span.Attributes, e.Attributes...)
			}
			for _, a := range span.Attributes {
				all += a.Value.String()
			}
			all += span.Name + span.Status.Description
		}
		equal(t, "something private is in "+all, strings.Contains(all, "private"), false)
	})
}

func TestMadeUpAndCountlessToolNamesAreNoLabels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := observe(t)
		r := tap(t, o.options, chaos.Script{ExtraTools: 200})
		for i := range 50 {
			r.call(t.Context(), fmt.Sprint("made-up-", i), "a").failed(t, messages.Answered)
			equal(t, "the span's name", o.span().Name(), "tools/call")
		}
		o.has(50, callDuration, "gen_ai.tool.name=_OTHER")
		for i := range 200 {
			must(t, r.call(t.Context(), fmt.Sprint("extra-", i), fmt.Sprint(i)).err)
		}
		_, series := o.total(callDuration)
		equal(t, "series: 128 tools, and the others with and without an error", series, 130)
	})
}

func TestProviderThatBlocksDelaysOneCallBrieflyAndHoldsNoGoroutinePerCall(t *testing.T) {
	for _, where := range []string{"start", "end", "record"} {
		t.Run(where, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				stuck := make(chan struct{})
				defer close(stuck)
				r := tap(t, mischief{where: where, do: func() { <-stuck }}.options(), chaos.Script{})
				hurried := r.call(within(t, 10*time.Millisecond), chaos.Act, "hurried")
				hurried.is(t, "done hurried")
				began, goroutines := time.Now(), runtime.NumGoroutine()
				for i := range 500 {
					must(t, r.call(t.Context(), chaos.Act, fmt.Sprint(i)).err)
				}
				if took, more := time.Since(began), runtime.NumGoroutine()-goroutines; took > 100*time.Millisecond || more > 100 {
					t.Errorf("500 calls took %v, and left %d goroutines", took, more)
				}
				must(t, r.sup.Close(t.Context()))
			})
		})
	}
}

func TestTracerThatBlocksCostsHurriedCallsOneWaitInAll(t *testing.T) {
	for name, ahead := range map[string]int{"alone": 0, "behind a patient call": 1} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				stuck := make(chan struct{})
				defer close(stuck)
				r := tap(t, mischief{where: "start", do: func() { <-stuck }}.options(), chaos.Script{})
				for range ahead {
					r.queue(t.Context(), chaos.Act, "patient")
				}
				began := time.Now()
				for _, id := range []string{"a", "b", "c"} {
					r.call(within(t, 10*time.Millisecond), chaos.Act, id).is(t, "done "+id)
				}
				equal(t, "the delay", time.Since(began), 5*time.Millisecond)
			})
		})
	}
}

func TestNameThatATerminalWouldActOnIsNoLabel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const name = "a\x1b[2Jb"
		o, server := observe(t), mcp.NewServer(&mcp.Implementation{Name: "odd"}, nil)
		server.AddPrompt(&mcp.Prompt{Name: name}, func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
			return &mcp.GetPromptResult{}, nil
		})
		session, err := newSupervisor(t, o.options).Add(supervisor.Server{Name: "odd", Transport: transport.Func(func(context.Context) (mcp.Transport, error) {
			ours, theirs := mcp.NewInMemoryTransports()
			_, err := server.Connect(t.Context(), theirs, nil)
			return ours, err
		})})
		must(t, err)
		_, err = session.ListPrompts(t.Context(), nil)
		must(t, err)
		equal(t, "the listing's span", o.span().Name(), "prompts/list")
		_, err = session.GetPrompt(t.Context(), &mcp.GetPromptParams{Name: name})
		must(t, err)

		span := o.span()
		equal(t, "the span's name", span.Name(), "prompts/get")
		equal(t, "its prompt", attributeOf(span, "gen_ai.prompt.name"), `a\x1b[2Jb`)
		o.has(1, callDuration, "gen_ai.prompt.name=_OTHER")
	})
}

func TestProviderThatPanicsIsReportedAndFailsNoCall(t *testing.T) {
	for _, where := range []string{"start", "end", "record"} {
		t.Run(where, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := tap(t, mischief{where: where, do: func() { panic("boom") }}.options(), chaos.Script{})
				events := r.sup.Events(t.Context())
				began := time.Now()
				r.works("a")
				r.works("b")
				equal(t, "the delay", time.Since(began), 0)
				mentions(t, next[*messages.Panicked](t, events, nil).Err, "boom")
				equal(t, "generation", r.Status().Generation, 1)
			})
		})
	}
	_, err := supervisor.New(mischief{where: "meter", do: func() { panic("boom") }}.options())
	mentions(t, err, "MeterProvider", "boom")
}

func TestSpansThatATracerCannotTakeAreDroppedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, stuck := observe(t), make(chan struct{})
		defer close(stuck)
		o.options.TracerProvider = mischief{where: "end", do: func() { <-stuck }}.tracers()
		r := tap(t, o.options, chaos.Script{})
		for i := range 17000 {
			if r.call(t.Context(), "", "refused"); i%1000 == 0 {
				synctest.Wait()
			}
		}
		o.has(17000, callDuration)
		o.has(float64(17000-16384-min(runtime.GOMAXPROCS(0), 8)), "mcpvisor.telemetry.dropped")
	})
}
