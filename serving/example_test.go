package serving_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/serving"
)

func ExampleStart() {
	generate := func(ctx context.Context) (err error) {
		_, req := serving.Start(ctx)
		defer req.End(&err)
		req.Describe(serving.Params{Model: "llama", MaxTokens: 3, Temperature: new(0.7)})
		req.SetInputTokens(12)

		req.Scheduled(time.Now())
		for _, token := range []string{"one ", "two ", "three"} {
			req.Output(time.Now(), 0, 1)
			fmt.Print(token)
		}
		req.Finish(0, "length")
		return nil
	}
	_ = generate(context.Background())
	// Output: one two three
}

func ExampleMiddleware() {
	handler := serving.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req := serving.FromContext(r.Context())
		req.Describe(serving.Params{Model: "llama", Operation: "chat"})
		fmt.Fprint(w, "hello")
		req.Output(time.Now(), 0, 1)
		req.Finish(0, "stop")
	}))

	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/v1/chat/completions", nil))
	fmt.Println(w.Code, w.Body)
	// Output: 200 hello
}

func ExampleStartRoute() {
	ctx, _ := steplens.WithBaggage(context.Background(), "tenant", "search")
	ctx, route := serving.StartRoute(ctx)
	defer route.End(nil)

	prefill, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://prefill-0:8000/v1/completions", nil)
	route.Prefill(prefill.Host, prefill.Header)
	// Send it, and then:
	decode, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://decode-3:8000/v1/completions", nil)
	route.Decode(decode.Host, decode.Header)
	fmt.Println(decode.Header.Get("baggage"))
	// Output: tenant=search
}

func ExampleClock() {
	// The engine's clock counts from the machine's boot.
	clock := serving.NewClock(90 * time.Hour)
	arrived := clock.Time(90*time.Hour - time.Second)
	firstToken := clock.Time(90*time.Hour - 800*time.Millisecond)

	_, req := serving.StartAt(context.Background(), arrived)
	req.Output(firstToken, 0, 1)
	req.EndAt(firstToken, nil)
	fmt.Println(firstToken.Sub(arrived))
	// Output: 200ms
}
