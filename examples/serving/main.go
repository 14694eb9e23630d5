// Command serving is a router in front of a prefill server and a decode server,
// with a client that sends it requests, and shows how to trace them. Sleeps
// stand in for the model.
//
// With "steplens serve" running, plant a fault for "steplens report" to find:
//
//	go run ./examples/serving -kv-transfer 400ms
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/serving"
	"github.com/steplens/steplens/telemetry"
)

const (
	clients     = 20
	prefillTime = 200 * time.Millisecond
	tokenTime   = 20 * time.Millisecond
)

var (
	requests   = flag.Int("requests", 100, "send this many requests")
	kvTransfer = flag.Duration("kv-transfer", 2*time.Millisecond, "take this long to move each KV cache")
)

// completion is the body of a request.
type completion struct {
	ID           string `json:"id"`
	Model        string `json:"model"`
	PromptTokens int    `json:"prompt_tokens"`
	MaxTokens    int    `json:"max_tokens"`
}

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	tel, err := telemetry.Setup(ctx, telemetry.AsService(), telemetry.WithDefaults(telemetry.WithEnabled(true)))
	if err != nil {
		return err
	}
	defer tel.Shutdown(ctx) //nolint:errcheck // what is lost gets logged, and does not fail the job

	prefillServer := httptest.NewServer(engine(prefill))
	defer prefillServer.Close()
	decodeServer := httptest.NewServer(engine(decode))
	defer decodeServer.Close()
	routerServer := httptest.NewServer(steplens.Handler(router{prefillServer.URL, decodeServer.URL}))
	defer routerServer.Close()

	var load errgroup.Group
	load.SetLimit(clients)
	for i := range *requests {
		load.Go(func() error {
			body, err := json.Marshal(completion{ID: fmt.Sprint("cmpl-", i), Model: "tiny", PromptTokens: 500, MaxTokens: 10})
			if err != nil {
				return err
			}
			return post(ctx, routerServer.URL, body, io.Discard, func(string, http.Header) {})
		})
	}
	if err := load.Wait(); err != nil {
		return err
	}
	log.Printf("served %d requests", *requests)
	return nil
}

type router struct {
	prefillURL, decodeURL string
}

func (rt router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := rt.route(w, r); err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
}

func (rt router) route(w http.ResponseWriter, r *http.Request) (err error) {
	ctx, route := serving.StartRoute(r.Context())
	defer route.End(&err)
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	if err := post(ctx, rt.prefillURL, body, io.Discard, route.Prefill); err != nil {
		return err
	}
	return post(ctx, rt.decodeURL, body, w, route.Decode)
}

// post sends body to url and copies the answer to out. prepare sees the headers first.
func post(ctx context.Context, url string, body []byte, out io.Writer, prepare func(url string, h http.Header)) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	prepare(url, request.Header)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	_, err = io.Copy(out, response.Body)
	return err
}

// engine is what the two model servers share. The middleware begins and ends
// each request's span.
func engine(generate func(io.Writer, *serving.Request, completion)) http.Handler {
	return serving.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var c completion
		if err := json.NewDecoder(r.Body).Decode(&c); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		req := serving.FromContext(r.Context())
		req.Describe(serving.Params{ID: c.ID, Model: c.Model, Operation: "text_completion", MaxTokens: c.MaxTokens})
		req.SetInputTokens(c.PromptTokens)
		generate(w, req, c)
		req.Finish(0, "length")
	}))
}

func prefill(_ io.Writer, req *serving.Request, _ completion) {
	req.Scheduled(time.Now())
	time.Sleep(prefillTime)
	req.Output(time.Now(), 0, 1)
}

func decode(w io.Writer, req *serving.Request, c completion) {
	began := time.Now()
	time.Sleep(*kvTransfer)
	req.KVTransfer(began, time.Now())
	req.Scheduled(time.Now())
	for i := range c.MaxTokens {
		time.Sleep(tokenTime)
		req.Output(time.Now(), 0, 1)
		fmt.Fprintf(w, "token%d ", i)
	}
}
