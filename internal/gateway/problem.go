package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
)

// A problem is why a call failed. Its code is also the span's error.type.
type problem struct {
	status        int
	code, message string
}

func problemf(status int, code, format string, args ...any) *problem {
	return &problem{status, code, fmt.Sprintf(format, args...)}
}

func badRequestf(format string, args ...any) *problem {
	return problemf(http.StatusBadRequest, "invalid_request", format, args...)
}

var shuttingDown = problemf(http.StatusServiceUnavailable, "shutdown", "the gateway is shutting down")

func (p *problem) Error() string { return p.message }

// write answers in the shape of OpenAI's errors.
func (p *problem) write(w http.ResponseWriter) {
	kind := "invalid_request_error"
	if p.status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	writeJSON(w, p.status, map[string]any{
		"error": map[string]any{"message": "steplens gateway: " + p.message, "type": kind, "param": nil, "code": p.code},
	})
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // The client may have left.
}
