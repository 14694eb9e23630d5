package gateway

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
)

// secureUpstream starts a server that takes TLS alone, and offers HTTP/2 or not.
func secureUpstream(t *testing.T, http2 bool, handle http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handle)
	server.EnableHTTP2 = http2
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

// startSecure starts a gateway that has TLS on both sides, with the upstream's own certificate.
func startSecure(t *testing.T, server *httptest.Server) *fixture {
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	listener := tls.NewListener(must(net.Listen("tcp", "127.0.0.1:0")), &tls.Config{Certificates: server.TLS.Certificates})
	f := startOn(t, listener, Config{}, must(url.Parse(server.URL)))
	f.url = "https://" + listener.Addr().String()
	f.client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: roots}
	f.gateway.transport.TLSClientConfig = &tls.Config{RootCAs: roots} // in place of the system's
	return f
}

func overBothVersions(t *testing.T, test func(t *testing.T, version int)) {
	for _, version := range []int{1, 2} {
		t.Run(fmt.Sprint("HTTP", version), func(t *testing.T) { test(t, version) })
	}
}

func TestBodiesOfAnySizePassOverTLS(t *testing.T) {
	overBothVersions(t, func(t *testing.T, version int) {
		f := startSecure(t, secureUpstream(t, version == 2, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"id":"HTTP/%d %d"}`, r.ProtoMajor, must(io.Copy(io.Discard, r.Body)))
		}))
		for _, size := range []int{0, 10, 2 * maxHeldBytes} {
			id := fmt.Sprintf("HTTP/%d %d", version, size)
			equal(t, "reply", f.post(200, chatPath, strings.Repeat(" ", size)), `{"id":"`+id+`"}`)
			f.last(values{"gen_ai.response.id": id})
		}
	})
}

func TestStreamsOverTLS(t *testing.T) {
	overBothVersions(t, func(t *testing.T, version int) {
		p := newPuppet(t)
		f := startSecure(t, secureUpstream(t, version == 2, p.serve))
		begin := func() io.ReadCloser {
			p.events <- roleEvent
			body := f.stream()
			expect(t, body, roleEvent)
			p.events <- tokenEvent
			expect(t, body, tokenEvent)
			return body
		}

		begin().Close()
		<-p.cancelled
		f.last(values{"steplens.gateway.client_left": true})

		body := begin()
		p.events <- breakOff
		if _, err := io.ReadAll(body); err == nil {
			t.Error("a stream that broke off seemed whole")
		}
		f.last(values{"error.type": "upstream_cut"})

		body = begin()
		p.events <- stopEvent + usageEvent + doneEvent
		close(p.events)
		equal(t, "the rest", string(must(io.ReadAll(body))), stopEvent+usageEvent+doneEvent)
		f.last(values{output: int64(3), finish: []string{"stop"}})
	})
}

func TestAnUntrustedUpstreamGetsNothing(t *testing.T) {
	server := secureUpstream(t, true, func(http.ResponseWriter, *http.Request) { t.Error("the call was sent") })
	f := start(t, Config{}, must(url.Parse(server.URL)))
	if reply := f.post(502, chatPath, chatBody); !strings.Contains(reply, "x509") || !strings.Contains(reply, "SSL_CERT_FILE") {
		t.Errorf("want the cause and the fix, got %s", reply)
	}
	f.last(values{"error.type": "upstream_unreachable"})
}

func TestAClientWithoutTLSIsToldSo(t *testing.T) {
	f := startSecure(t, secureUpstream(t, false, func(http.ResponseWriter, *http.Request) { t.Error("the call was sent") }))
	conn := must(net.Dial("tcp", strings.TrimPrefix(f.url, "https://")))
	defer conn.Close()
	fmt.Fprint(conn, "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n\r\n")
	expect(t, conn, "HTTP/1.0 400 Bad Request\r\n\r\nClient sent an HTTP request to an HTTPS server")
}
