package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	// retryPause is what OpenTelemetry's Python exporters wait at first, give or take a fifth. It doubles.
	retryPause = time.Second
	// patience ends a measurement whose receiver is stuck.
	patience = 2 * time.Minute
)

var errBusy = errors.New("the receiver refused the request for now")

// connection exports one request at a time.
type connection interface {
	export(ctx context.Context, request []byte, reply *collectorpb.ExportTraceServiceResponse) error
	Close() error
}

// send has the job run to a step, and returns once all is acknowledged. Each rank
// keeps to one connection, and all stay open to the end. It counts the requests that had to be sent again.
func send(ctx context.Context, j *job, steps int, to *receiver) (refusals int64, err error) {
	group, ctx := errgroup.WithContext(ctx)
	queues := make([]chan []byte, j.connections)
	var refused atomic.Int64
	inFlight := make(chan struct{}, cmp.Or(j.inFlight, j.connections))
	for i := range queues {
		c, err := connect(to, j.overGRPC)
		if err != nil {
			return 0, err
		}
		defer c.Close()
		queues[i] = make(chan []byte, max(64/j.connections, 1))
		group.Go(func() (err error) {
			for request := range queues[i] {
				inFlight <- struct{}{}
				err = deliver(ctx, c, request, &refused)
				<-inFlight
				if err != nil {
					break
				}
			}
			return err
		})
	}
	stopped := j.runTo(steps, func(rank int, request []byte) error {
		select {
		case queues[rank%len(queues)] <- request:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	for _, queue := range queues {
		close(queue)
	}
	if err = group.Wait(); err == nil {
		err = stopped
	}
	return refused.Load(), err
}

func deliver(ctx context.Context, c connection, request []byte, refused *atomic.Int64) error {
	// The last pause ends before the context, so that the error is the receiver's own.
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var reply collectorpb.ExportTraceServiceResponse
	err := c.export(ctx, request, &reply)
	for pause := retryPause; errors.Is(err, errBusy) && ctx.Err() == nil && pause < patience/3; pause *= 2 {
		refused.Add(1)
		select {
		case <-time.After(pause*4/5 + rand.N(pause*2/5)):
			err = c.export(ctx, request, &reply)
		case <-ctx.Done():
		}
	}
	if partial := reply.GetPartialSuccess(); partial.GetRejectedSpans() > 0 {
		return fmt.Errorf("spans were rejected: %s", partial.GetErrorMessage())
	}
	return err
}

func connect(to *receiver, overGRPC bool) (connection, error) {
	if !overGRPC {
		return httpConnection{&http.Transport{}, to.httpURL, to.header}, nil
	}
	conn, err := grpc.NewClient("passthrough:///"+to.grpcAddress, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	return grpcConnection{conn}, err
}

type httpConnection struct {
	transport   *http.Transport
	url, header string
}

func (c httpConnection) export(ctx context.Context, body []byte, reply *collectorpb.ExportTraceServiceResponse) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/x-protobuf")
	if name, value, given := strings.Cut(c.header, "="); given {
		request.Header.Set(name, value)
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		// As exporters do. A receiver that has died is found by the wait's end.
		return errors.Join(errBusy, err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil || response.StatusCode == http.StatusServiceUnavailable:
		return fmt.Errorf("%w: %.200q", errors.Join(errBusy, err), answer)
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s: %.200q", response.Status, answer)
	}
	return proto.Unmarshal(answer, reply)
}

func (c httpConnection) Close() error {
	c.transport.CloseIdleConnections()
	return nil
}

type grpcConnection struct{ *grpc.ClientConn }

func (c grpcConnection) export(ctx context.Context, body []byte, reply *collectorpb.ExportTraceServiceResponse) error {
	// Unknown fields are sent as they are.
	request := &collectorpb.ExportTraceServiceRequest{}
	request.ProtoReflect().SetUnknown(body)
	err := c.Invoke(ctx, "/opentelemetry.proto.collector.trace.v1.TraceService/Export", request, reply)
	if status.Code(err) == codes.Unavailable {
		return errors.Join(errBusy, err)
	}
	return err
}
