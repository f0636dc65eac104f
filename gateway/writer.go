package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpvisor/mcpvisor/internal/text"
	"github.com/mcpvisor/mcpvisor/internal/wire"
)

// An sdkWriter is what the SDK writes an HTTP response to.
type sdkWriter struct {
	http.ResponseWriter
	control  *http.ResponseController
	request  []byte // a legacy client's
	answered bool   // in the SDK's stead
}

var legacyMethods = []string{
	"initialize", "ping", "logging/setLevel", "completion/complete", "tools/list", "tools/call", "prompts/list", "prompts/get",
	"resources/list", "resources/templates/list", "resources/read", "resources/subscribe", "resources/unsubscribe",
	"notifications/initialized", "notifications/cancelled", "notifications/progress", "notifications/roots/list_changed",
}

// WriteHeader answers an unknown method as JSON-RPC does. The SDK's bare 400 ends some clients' sessions.
func (w *sdkWriter) WriteHeader(status int) {
	var e envelope
	if status == http.StatusBadRequest {
		e = envelopeOf(w.request)
	}
	switch w.answered = e.Method != "" && !slices.Contains(legacyMethods, e.Method); {
	case !w.answered:
		w.ResponseWriter.WriteHeader(status)
	case e.ID == nil:
		w.ResponseWriter.WriteHeader(http.StatusAccepted)
	default:
		writeError(w.ResponseWriter, http.StatusOK, e.ID, jsonrpc.CodeMethodNotFound, fmt.Sprintf("method not found: %q", text.Head(e.Method, 128)))
	}
}

func writeError(w http.ResponseWriter, status int, id json.RawMessage, code int64, why string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(encodeError(wire.ParseID(id), code, why))
}

// timed gives up on a client that does not read. The deadline stands
// only during a write, since a stream may rightly be silent for hours.
func (w *sdkWriter) timed() func() {
	_ = w.control.SetWriteDeadline(time.Now().Add(ioPatience))
	return func() { _ = w.control.SetWriteDeadline(time.Time{}) }
}

func (w *sdkWriter) Write(p []byte) (int, error) {
	if w.answered {
		return len(p), nil
	}
	defer w.timed()()
	return w.ResponseWriter.Write(p)
}

func (w *sdkWriter) FlushError() error {
	defer w.timed()()
	return w.control.Flush()
}
