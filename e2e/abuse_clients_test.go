//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/steplens/steplens/internal/record/recordtest"
)

// open connects and sends some text. The connection lasts until the test ends.
func (v *cappedServer) open(url, piece string) (net.Conn, error) {
	conn, err := net.DialTimeout("tcp", strings.TrimPrefix(url, "http://"), abuseTimeout)
	if err != nil {
		return nil, err
	}
	v.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(abuseTimeout))
	_, err = conn.Write([]byte(piece))
	return conn, err
}

// grpcCall is all that a gRPC client sends on a new connection, for one call.
func grpcCall(message []byte, whole bool) string {
	var headers bytes.Buffer
	encoder := hpack.NewEncoder(&headers)
	for _, field := range [][2]string{
		{":method", "POST"}, {":scheme", "http"}, {":path", exportSpans}, {":authority", "localhost"}, {"content-type", "application/grpc"},
	} {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
	}
	out := bytes.NewBufferString(http2.ClientPreface)
	frames := http2.NewFramer(out, nil)
	_ = frames.WriteSettings()
	_ = frames.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: headers.Bytes(), EndHeaders: true})
	_ = frames.WriteData(1, whole, message)
	return out.String()
}

const stalledUpload = "POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf\r\nContent-Length: 60000000\r\n\r\n\n"

func TestAbuseMoreHungClientsThanFiles(t *testing.T) {
	parallelUnlessFull(t)
	data := t.TempDir()
	v := serveWatched(t, data)
	const files = 256
	v.limit(unix.RLIMIT_NOFILE, files)
	opened := 0
	for url, pieces := range map[string][]string{
		v.HTTP: {"", "POST /v1/tra", stalledUpload},
		v.GRPC: {"", http2.ClientPreface, grpcCall([]byte{0, 0, 1, 0, 0, '\n'}, false)},
		v.UI: {
			"", "GET /data/ru", "GET / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n",
			strings.Repeat("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", 50),
		},
	} {
		count := sized(files/2, 2*files)
		if url == v.UI {
			count /= 3
		}
		for i := range count {
			if _, err := v.open(url, pieces[i%len(pieces)]); err != nil {
				t.Fatal(err)
			}
			opened++
		}
	}
	patientClient.CloseIdleConnections()
	v.deliver(plainBatch(1))
	v.view("/data/run?run=kept")
	v.end(syscall.SIGTERM)
	if output := v.Output(); opened <= files || !strings.Contains(output, "raise ulimit -n") ||
		!strings.Contains(output, "connections to the viewer") {
		t.Errorf("after %d connections, the server says:\n%s", opened, output)
	}
	wantSpans(t, data, 2*spansPerBatch)
}

func TestAbuseStalledUploadsThatHoldAllTheMemory(t *testing.T) {
	parallelUnlessFull(t)
	if !*fullAbuse {
		t.Skip("it waits for seconds, and the receiver's own tests have it small")
	}
	data := t.TempDir()
	v := serveWatched(t, data)
	for range 1200 {
		if _, err := v.open(v.HTTP, stalledUpload); err != nil {
			t.Fatal(err)
		}
	}
	began := time.Now()
	v.deliver(plainBatch(1))
	if waited := time.Since(began); waited > 30*time.Second {
		t.Errorf("a sound sender waited %v, as if for the stalled ones' time to run out", waited)
	}
	wantSpans(t, data, 2*spansPerBatch)
}

func TestAbuseAConnectionForEachRank(t *testing.T) {
	parallelUnlessFull(t)
	data, ranks := t.TempDir(), sized(256, 16_384)
	v := serveWatched(t, data)
	var clients errgroup.Group
	clients.SetLimit(256)
	for rank := range ranks {
		clients.Go(func() error {
			request := recordtest.Spans(recordtest.Attributes{"steplens.run.id": "wide", "dl.rank": rank},
				recordtest.Span{Trace: 1, ID: 1, Name: "step", End: time.Second})
			conn, err := v.open(v.GRPC, grpcCall(grpcMessage(0, request.Proto), true))
			for frames := http2.NewFramer(conn, conn); err == nil; {
				var frame http2.Frame
				frame, err = frames.ReadFrame()
				switch frame := frame.(type) {
				case *http2.SettingsFrame:
					if !frame.IsAck() {
						err = frames.WriteSettingsAck()
					}
				case *http2.DataFrame: // Only success has a message.
					return nil
				case *http2.HeadersFrame:
					if frame.StreamEnded() {
						return fmt.Errorf("rank %d was refused", rank)
					}
				}
			}
			return err
		})
	}
	if err := clients.Wait(); err != nil {
		t.Errorf("%v\n%s", err, v.Output())
	}
	v.view("/data/run?run=wide")
	v.end(syscall.SIGTERM)
	wantSpans(t, data, spansPerBatch+ranks)
	t.Logf("%d connections, a peak of %d MiB", ranks, v.peak>>20)
}
