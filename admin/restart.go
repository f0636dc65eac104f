package admin

import (
	"context"
	"encoding/json"
	"mime"
	"net/http"
	"time"

	"github.com/mcpvisor/mcpvisor/internal/text"
	"github.com/mcpvisor/mcpvisor/supervisor"
)

// restartTime bounds the wait for a restart. Calls in flight get half of it.
const restartTime = 30 * time.Second

func (h *Handler) serveRestart(w http.ResponseWriter, r *http.Request) {
	// No form can send this type, which protects even a browser that names no origin.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		say(w, http.StatusUnsupportedMediaType, "the Content-Type must be application/json")
		return
	}
	var target struct{ Server, Key string }
	body := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4096))
	body.DisallowUnknownFields()
	if err := body.Decode(&target); err != nil {
		say(w, http.StatusBadRequest, `the body must be {"server": NAME} or {"server": NAME, "key": KEY}`)
		return
	}
	// Restarting a key that has no session would make one.
	session, _, err := h.find(target.Server, target.Key)
	if err != nil {
		say(w, http.StatusNotFound, err.Error())
		return
	}
	ctx, cancel := context.WithTimeout(supervisor.WithKey(r.Context(), target.Key), restartTime)
	defer cancel()
	defer context.AfterFunc(h.life, cancel)()
	if err := session.Restart(ctx); err != nil {
		say(w, http.StatusBadGateway, text.Line(err.Error()))
		return
	}
	w.WriteHeader(http.StatusNoContent)
}
