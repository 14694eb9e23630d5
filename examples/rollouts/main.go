// Command rollouts is a small RL loop, and shows how to trace rollouts. In each
// an agent asks a worker for an answer over HTTP, calls a tool and asks again;
// then a judger, which is told only the rollout's id, gives the reward. Sleeps
// stand in for the model.
//
// With "steplens serve" running, plant a fault for "steplens report" to find:
//
//	go run ./examples/rollouts -slow-worker 1
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/rollout"
	"github.com/steplens/steplens/telemetry"
)

const (
	workers       = 4
	groupsPerStep = 8
	groupSize     = 4
	promptTokens  = 200
)

var (
	steps      = flag.Int("steps", 4, "run this many training steps")
	slowWorker = flag.Int("slow-worker", -1, "make this worker, from 0 to 3, take twice as long for each token")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	tel, err := telemetry.Setup(ctx, telemetry.WithDefaults(telemetry.WithEnabled(true)))
	if err != nil {
		return err
	}
	defer tel.Shutdown(ctx) //nolint:errcheck // what is lost gets logged, and does not fail the job

	d := driver{client: &http.Client{Transport: steplens.Transport(nil)}}
	for i := range workers {
		server := httptest.NewServer(steplens.Handler(worker(i)))
		defer server.Close()
		d.workers = append(d.workers, server.URL)
	}
	for step := range *steps {
		var groups errgroup.Group
		for group := range groupsPerStep {
			groups.Go(func() error { return d.sampleGroup(ctx, step, step*groupsPerStep+group) })
		}
		if err := groups.Wait(); err != nil {
			return err
		}
	}
	log.Printf("run %s: %d rollouts", tel.RunID(), *steps*groupsPerStep*groupSize)
	return nil
}

type driver struct {
	client  *http.Client
	workers []string
}

// sampleGroup answers one prompt several times. If all answers get the same
// reward there is nothing to learn from them, so it filters the group.
func (d driver) sampleGroup(ctx context.Context, step, group int) error {
	var rollouts errgroup.Group
	var contexts [groupSize]context.Context
	var rewards [groupSize]float64
	for i := range groupSize {
		rollouts.Go(func() (err error) {
			n := group*groupSize + i
			ctx, r := rollout.Start(ctx, fmt.Sprint(n),
				rollout.WithStep(step), rollout.WithModelStep(step), rollout.WithGroup(fmt.Sprint(group)))
			defer r.End(&err)
			if err := d.act(ctx, d.workers[n%workers]); err != nil {
				return err
			}
			contexts[i] = ctx
			rewards[i] = judge(rollout.ID(ctx), n)
			r.SetReward(rewards[i])
			return nil
		})
	}
	if err := rollouts.Wait(); err != nil {
		return err
	}
	if rewards == [groupSize]float64{} {
		for _, ctx := range contexts {
			rollout.Amend(ctx, func(r *rollout.Span) { r.SetFilter(false, "equal rewards") })
		}
	}
	return nil
}

func (d driver) act(ctx context.Context, worker string) (err error) {
	ctx, loop := rollout.StartStage(ctx, rollout.AgentLoop)
	defer loop.End(&err)
	if err := d.ask(ctx, worker); err != nil {
		return err
	}
	_, tool := rollout.StartTool(ctx, "calculator")
	time.Sleep(50 * time.Millisecond)
	tool.End(nil)
	return d.ask(ctx, worker)
}

// ask sends nothing but the context: the transport puts it in the headers.
func (d driver) ask(ctx context.Context, worker string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, worker, nil)
	if err != nil {
		return err
	}
	response, err := d.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var tokens int
	return json.NewDecoder(response.Body).Decode(&tokens)
}

func worker(index int) http.HandlerFunc {
	perToken := 5 * time.Millisecond
	if index == *slowWorker {
		perToken *= 2
	}
	return func(w http.ResponseWriter, r *http.Request) {
		_, stage := rollout.StartStage(r.Context(), rollout.Generation)
		stage.SetWorker(fmt.Sprint("worker-", index))
		tokens := 60 + rand.IntN(20)
		time.Sleep(time.Duration(tokens) * perToken)
		stage.SetTokens(promptTokens, tokens)
		stage.SetFinishReason("stop")
		stage.End(nil)
		fmt.Fprintln(w, tokens)
	}
}

// judge has no context of the rollout, as if it had read the id from a queue.
// It passes every other answer, but none to every eighth prompt.
func judge(id string, n int) (reward float64) {
	_, stage := rollout.StartStage(rollout.Join(context.Background(), id), rollout.Judging)
	defer stage.End(nil)
	time.Sleep(50 * time.Millisecond)
	if n/groupSize%8 == 7 {
		return 0
	}
	return float64(n % 2)
}
