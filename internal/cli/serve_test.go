package cli

import (
	"net"
	"strings"
	"testing"
)

// listenerAt only claims an address, so that the test opens nothing beyond loopback.
type listenerAt struct {
	net.Listener
	ip string
}

func (l listenerAt) Addr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(l.ip), Port: 4317} }

func TestListeningBeyondLoopbackWithoutATokenWarns(t *testing.T) {
	for _, c := range []struct {
		ip, token string
		warns     bool
	}{{"0.0.0.0", "", true}, {"::", "", true}, {"0.0.0.0", "secret", false}, {"127.0.0.1", "", false}, {"::1", "", false}} {
		var output strings.Builder
		(&server{app: &app{Streams: Streams{Err: &output}}, token: c.token}).announce("OTLP/gRPC", listenerAt{ip: c.ip})
		if strings.Contains(output.String(), "warning") != c.warns {
			t.Errorf("%+v: %s", c, &output)
		}
	}
}

func TestAnAddressInUseNamesItsFlag(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	if _, err := (&addressFlag{"otlp-grpc", taken.Addr().String()}).listen(); err == nil || !strings.Contains(err.Error(), "another address with --otlp-grpc") {
		t.Errorf("got %v", err)
	}
}
