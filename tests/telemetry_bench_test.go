package tests

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/mcpvisor/mcpvisor/supervisor"
	"github.com/mcpvisor/mcpvisor/transport"
)

// BenchmarkTelemetry makes small calls, one at a time, of a server in memory.
func BenchmarkTelemetry(b *testing.B) {
	tracers := sdktrace.NewTracerProvider(sdktrace.WithBatcher(tracetest.NewNoopExporter()))
	defer func() { _ = tracers.Shutdown(context.Background()) }()
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	for _, c := range []struct {
		name    string
		options supervisor.Options
	}{
		{"off", supervisor.Options{}},
		{"metrics", supervisor.Options{MeterProvider: meters}},
		{"both", supervisor.Options{MeterProvider: meters, TracerProvider: tracers}},
	} {
		b.Run(c.name, func(b *testing.B) {
			sup, err := supervisor.New(c.options)
			if err != nil {
				b.Fatal(err)
			}
			defer sup.Close(context.Background())
			session, err := sup.Add(supervisor.Server{Name: "echo", Legacy: true, Transport: transport.Func(answerAtOnce)})
			if err != nil {
				b.Fatal(err)
			}
			b.ReportAllocs()
			for b.Loop() {
				if _, err := session.CallTool(b.Context(), &mcp.CallToolParams{Name: "echo"}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// answerAtOnce is a server that costs little, so that it hides little of the client's cost.
func answerAtOnce(context.Context) (mcp.Transport, error) {
	results := map[string]string{
		"initialize": `{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"echo","version":"1"}}`,
		"tools/list": `{"tools":[{"name":"echo","inputSchema":{"type":"object"}}]}`,
		"tools/call": `{"content":[]}`,
	}
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		for lines := bufio.NewScanner(server); lines.Scan(); {
			var request struct {
				ID     json.RawMessage
				Method string
			}
			if json.Unmarshal(lines.Bytes(), &request) == nil && request.ID != nil {
				fmt.Fprintf(server, `{"jsonrpc":"2.0","id":%s,"result":%s}`+"\n", request.ID, results[request.Method])
			}
		}
	}()
	return &mcp.IOTransport{Reader: client, Writer: client}, nil
}
