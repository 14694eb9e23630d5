package gateway

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/steplens/steplens/internal/gateway/jsonscan"
)

// An api is a route that is traced.
type api struct {
	operation string
	format    *format
	// twoLegs means that TensorRT-LLM's workers take it with the parameters of a handoff.
	twoLegs bool
}

// A format is how a family of APIs writes its bodies.
type format struct {
	provider           string
	answer             *jsonscan.Shape[answer]
	prompt, completion *jsonscan.Shape[transcript]
}

var (
	openAI    = &format{"openai", openAIAnswerShape, promptShape, completionShape}
	vllm      = &format{"vllm", vllmAnswerShape, promptShape, completionShape}
	anthropic = &format{"anthropic", anthropicAnswerShape, anthropicPromptShape, anthropicCompletionShape}
	sglang    = &format{"sglang", sglangAnswerShape, sglangPromptShape, sglangCompletionShape}

	chatAPI        = &api{"chat", openAI, true}
	completionsAPI = &api{"text_completion", openAI, true}
	responsesAPI   = &api{"chat", openAI, true} // as the GenAI conventions have it

	apis = map[string]*api{
		"/chat/completions":      chatAPI,
		"/completions":           completionsAPI,
		"/responses":             responsesAPI,
		"/embeddings":            {"embeddings", openAI, false},
		"/messages":              {"chat", anthropic, false},
		"/generate":              {"text_completion", sglang, false},
		"/inference/v1/generate": {"text_completion", vllm, false},
	}
)

// apiPath returns a path without the version, which some servers do not need.
func apiPath(path string) string { return strings.TrimPrefix(path, "/v1") }

const (
	// maxUntraced is more routes than a job posts to. Paths that hold ids would else fill the log.
	maxUntraced = 32
	// maxPathBytes fits on a line.
	maxPathBytes = 100
)

// untracedPaths logs once for each path that its POSTs pass without a span, so that nobody looks for them in a report.
type untracedPaths struct {
	log *slog.Logger

	mu   sync.Mutex
	said map[string]bool
}

func (u *untracedPaths) note(path string) {
	path = path[:min(len(path), maxPathBytes)]
	switch place := u.add(path); {
	case place > maxUntraced:
		u.log.Info("POSTs to more paths are passed on, but not traced; no more will be named")
	case place > 0:
		u.log.Info(fmt.Sprintf("POST %q is passed on, but not traced", path))
	}
}

// add returns a new path's place, from 1, or 0 if there is nothing to say.
func (u *untracedPaths) add(path string) (place int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.said[path] || len(u.said) > maxUntraced {
		return 0
	}
	if u.said == nil {
		u.said = map[string]bool{}
	}
	u.said[strings.Clone(path)] = true
	return len(u.said)
}
