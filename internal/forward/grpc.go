package forward

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/steplens/steplens/internal/record"
)

const grpcPort = "4317"

var exportMethods = [...]string{
	record.Traces:  "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
	record.Metrics: "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
	record.Logs:    "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
}

// retryableCodes are those after which the specification has a client try again.
var retryableCodes = []codes.Code{codes.Canceled, codes.DeadlineExceeded, codes.Aborted, codes.OutOfRange, codes.Unavailable, codes.DataLoss}

// grpcServer is a Destination that speaks OTLP/gRPC. It is safe for concurrent use.
type grpcServer struct {
	root       *url.URL
	metadata   metadata.MD
	connection *grpc.ClientConn
}

func newGRPCServer(root *url.URL, header http.Header, tlsConfig *tls.Config) (*grpcServer, error) {
	s := &grpcServer{root: root, metadata: metadata.MD{}}
	for key, values := range header {
		s.metadata.Append(key, values...)
	}
	transport := insecure.NewCredentials()
	if root.Scheme == "grpcs" {
		transport = credentials.NewTLS(tlsConfig)
	}
	// The queue paces the attempts. Left alone, gRPC would wait up to two minutes to notice a server that is back.
	redial := backoff.DefaultConfig
	redial.MaxDelay = time.Second
	var err error
	s.connection, err = grpc.NewClient("dns:///"+net.JoinHostPort(root.Hostname(), cmp.Or(root.Port(), grpcPort)),
		grpc.WithTransportCredentials(transport), grpc.WithDisableServiceConfig(), grpc.WithUserAgent(userAgent),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: sendTimeout}),
		grpc.WithDefaultCallOptions(grpc.ForceCodec(encodedCodec{})))
	return s, err
}

func (s *grpcServer) String() string { return publicURL(s.root) }

func (s *grpcServer) Send(ctx context.Context, request record.Request) error {
	ctx, cancel := context.WithTimeout(metadata.NewOutgoingContext(ctx, s.metadata), sendTimeout)
	defer cancel()
	var reply []byte
	err := s.connection.Invoke(ctx, exportMethods[request.Signal], &request.Proto, &reply)
	if err == nil {
		return readSuccess(s, request.Signal, reply)
	}
	failure := status.Convert(err)
	code := failure.Code()
	busy := &busyError{error: fmt.Errorf("%s did not take %s: %s: %.200q", s, request.Signal, code, failure.Message())}
	retryable := slices.Contains(retryableCodes, code)
	for _, detail := range failure.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			busy.wait = info.RetryDelay.AsDuration()
			retryable = retryable || code == codes.ResourceExhausted
		}
	}
	switch {
	case retryable:
		return busy
	case code == codes.Unauthenticated, code == codes.PermissionDenied:
		return fmt.Errorf("%s %w the token; %s", s, ErrRefused, headersFix)
	}
	return fmt.Errorf("%s %w %s: %s: %.200q", s, ErrRefused, request.Signal, code, failure.Message())
}

func (s *grpcServer) Close() error { return s.connection.Close() }

// encodedCodec passes on messages that are protobuf already.
type encodedCodec struct{}

func (encodedCodec) Name() string                        { return "proto" }
func (encodedCodec) Marshal(message any) ([]byte, error) { return *message.(*[]byte), nil }

func (encodedCodec) Unmarshal(data []byte, message any) error {
	*message.(*[]byte) = bytes.Clone(data)
	return nil
}
