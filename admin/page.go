package admin

import (
	"embed"
	"net/http"
	"path"
)

//go:embed page
var page embed.FS

// The system's own table may be wrong, and a browser runs no module of the wrong type.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// addPage needs no token for the page's files. They hold no data, and the page asks for the token.
func (h *Handler) addPage(mux *http.ServeMux) {
	files, _ := page.ReadDir("page") // what is embedded can be read
	for _, file := range files {
		content, _ := page.ReadFile("page/" + file.Name())
		route := file.Name()
		if route == "index.html" {
			route = "{$}"
		}
		mux.Handle("GET /"+route, h.local(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentTypes[path.Ext(file.Name())])
			_, _ = w.Write(content)
		})))
	}
}
