package httpserve

import "net/http"

// FlushError is what http.ResponseController calls in preference to Flush,
// which cannot tell a handler that its answer was not delivered.
func (w *response) FlushError() error {
	w.started = true
	return http.NewResponseController(w.ResponseWriter).Flush()
}
