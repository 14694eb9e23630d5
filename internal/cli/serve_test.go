package cli

import (
	"net"
	"strings"
	"testing"
)

// No listener is opened, so that the test stays on loopback.
func TestListeningBeyondLoopbackTakesATokenOrAFlag(t *testing.T) {
	t.Setenv("STEPLENS_TOKEN", "")
	t.Setenv("STEPLENS_WRITE_TOKEN", "")
	for _, c := range []struct {
		receiver, ui string
		security     security
		refused      string
	}{
		{"127.0.0.1:4317", "[::1]:16686", security{}, ""},
		{"localhost:4317", "off", security{}, ""},
		{":4317", "off", security{}, "--otlp-grpc :4317"},
		{"off", "0.0.0.0:16686", security{}, "--ui 0.0.0.0:16686"},
		{"[::]:4317", "192.0.2.1:16686", security{token: "all"}, ""},
		{":4317", ":16686", security{allowNoToken: true}, ""},
		{":4317", "127.0.0.1:16686", security{writeToken: "write"}, ""},
		{":4317", ":16686", security{writeToken: "write"}, "--ui :16686"},
		{"off", "off", security{token: "same", writeToken: "same"}, "a value of its own"},
	} {
		s := &server{
			security: &c.security,
			grpc:     &addressFlag{"otlp-grpc", c.receiver}, http: &addressFlag{"otlp-http", "off"}, ui: &addressFlag{"ui", c.ui},
		}
		err := s.loadSecurity()
		if (err == nil) != (c.refused == "") || err != nil && !strings.Contains(err.Error(), c.refused) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestAnAddressInUseNamesItsFlag(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	_, err = (&addressFlag{"otlp-grpc", taken.Addr().String()}).listen()
	if err == nil || !strings.Contains(err.Error(), "another address with --otlp-grpc") {
		t.Errorf("got %v", err)
	}
}
