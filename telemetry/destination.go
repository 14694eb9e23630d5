package telemetry

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	exporterOTLP    = "otlp"
	exporterConsole = "console"
	exporterNone    = "none"

	protocolGRPC = "grpc"
	protocolJSON = "http/json"

	compressionGzip = "gzip"

	otlpPrefix = "OTEL_EXPORTER_OTLP_"
)

// destination is where one signal goes. The exporters could read most of this
// from the environment themselves, but they log a bad value and carry on, and
// by default want TLS of a collector on this very host.
type destination struct {
	signal             string // "traces", "metrics" or "logs"
	exporter, protocol setting
	endpoint           setting
	exactEndpoint      bool // the endpoint is this signal's own, so no path is added
	insecure           bool
	headers            map[string]string
	headersSource      string
	compression        setting
	tls                *tls.Config
	tlsFiles           tlsFiles
	timeout            time.Duration // of one attempt

	url string // set by resolve
}

type tlsFiles struct {
	authorities, certificate, key setting
}

func newDestination(signal string) destination {
	return destination{
		signal:      signal,
		exporter:    setting{value: exporterOTLP},
		protocol:    setting{value: protocolGRPC},
		compression: setting{value: "none"},
		timeout:     10 * time.Second, // the standard's default
	}
}

func (d *destination) isUsed() bool { return normalize(d.exporter.value) != exporterNone }

func (d *destination) readEnv(p *parser) {
	signal := strings.ToUpper(d.signal)
	otlp := func(name string) setting { return lookup(otlpPrefix+signal+"_"+name, otlpPrefix+name) }

	p.setting(&d.exporter, lookup("OTEL_"+signal+"_EXPORTER"))
	p.setting(&d.protocol, otlp("PROTOCOL"))
	p.setting(&d.endpoint, otlp("ENDPOINT"))
	d.exactEndpoint = d.endpoint.source == otlpPrefix+signal+"_ENDPOINT"
	p.standardBoolean(&d.insecure, otlp("INSECURE"))
	p.timeout(&d.timeout, otlp("TIMEOUT"))
	p.setting(&d.compression, otlp("COMPRESSION"))
	d.tlsFiles = tlsFiles{otlp("CERTIFICATE"), otlp("CLIENT_CERTIFICATE"), otlp("CLIENT_KEY")}
	if headers := otlp("HEADERS"); headers.value != "" {
		var err error
		d.headers, err = parseHeaders(headers)
		d.headersSource = headers.source
		p.check(err)
	}
}

// choose sets the exporter, unless the signal has "none": that is a choice for
// one signal, which a setting for all three does not undo.
func (d *destination) choose(exporter setting) {
	if d.isUsed() {
		d.exporter = exporter
	}
}

// parseHeaders reads "key=value,key=value", with percent-encoded values. Its
// error does not quote them, for they are credentials.
func parseHeaders(s setting) (map[string]string, error) {
	headers := map[string]string{}
	for pair := range strings.SplitSeq(s.value, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, encoded, found := strings.Cut(pair, "=")
		value, err := url.PathUnescape(strings.TrimSpace(encoded))
		key = strings.TrimSpace(key)
		if !found || key == "" || err != nil {
			return nil, fmt.Errorf("%s cannot be read: want key=value pairs, separated by commas, with percent-encoded values", s.source)
		}
		headers[key] = value
	}
	return headers, nil
}

// checkHeaders refuses what could not be sent. Each export would fail, with an
// error that quotes the credential of "Authorization: Basic abc=".
func (d *destination) checkHeaders() error {
	for key, value := range d.headers {
		if !httpguts.ValidHeaderFieldName(key) || !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("%s has a header that cannot be sent: "+
				"want a name with no space or colon, and a value on one line, as in authorization=Bearer%%20TOKEN", d.headersSource)
		}
	}
	return nil
}

// resolve checks the destination, and works out its URL and TLS settings.
func (d *destination) resolve() (err error) {
	d.exporter.value, err = d.exporter.oneOf(exporterOTLP, exporterConsole, exporterNone)
	if err != nil || d.exporter.value != exporterOTLP {
		return err
	}
	d.protocol.value, err = d.protocol.oneOf(protocolGRPC, "http/protobuf", protocolJSON)
	if err != nil {
		return err
	}
	d.compression.value, err = d.compression.oneOf(compressionGzip, "none")
	if err != nil {
		return err
	}
	if err := d.checkHeaders(); err != nil {
		return err
	}
	// An http:// endpoint ignores the certificates. They may be set for a whole cluster, while this job sends to a receiver
	// beside it.
	if d.tlsFiles != (tlsFiles{}) && !strings.HasPrefix(normalize(d.endpoint.value), "http://") {
		d.tls, err = d.tlsFiles.load()
		if err != nil {
			return err
		}
	}
	u, err := d.parseEndpoint()
	if err != nil {
		return err
	}
	switch {
	case u.Scheme == "https" && d.tls == nil:
		d.tls = &tls.Config{}
	case u.Scheme == "http" && d.tls != nil:
		return fmt.Errorf("%s is not https, though TLS is configured: change the scheme, or leave out the TLS settings", d.endpoint.source)
	}
	if d.protocol.value == protocolGRPC {
		u.Path = ""
	} else if !d.exactEndpoint {
		u = u.JoinPath("v1", d.signal)
	} else if u.Path == "" {
		u.Path = "/"
	}
	d.url = u.String()
	return nil
}

// parseEndpoint gives a bare HOST:PORT its scheme: https, unless the user asked
// for no TLS, or gave no TLS settings for a collector on this host.
func (d *destination) parseEndpoint() (*url.URL, error) {
	endpoint := d.endpoint.value
	if endpoint == "" {
		endpoint = "127.0.0.1:4318"
		if d.protocol.value == protocolGRPC {
			endpoint = "127.0.0.1:4317"
		}
	}
	bare := !strings.Contains(endpoint, "://")
	if bare {
		endpoint = "https://" + endpoint
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.Hostname() == "" || !isPort(u.Port()) || u.Scheme != "http" && u.Scheme != "https" {
		const want = "a URL such as http://HOST:4317 or https://HOST:4317"
		if strings.Contains(endpoint, "@") { // it may hold a password
			return nil, fmt.Errorf("%s cannot be read: want %s", d.endpoint.source, want)
		}
		return nil, d.endpoint.invalid(want)
	}
	if u.User != nil {
		return nil, fmt.Errorf("%s has a user or a password, which would not be sent: put the credential in %sHEADERS", d.endpoint.source, otlpPrefix)
	}
	if bare && d.tls == nil && (d.insecure || isLoopback(u.Hostname())) {
		u.Scheme = "http"
	}
	return u, nil
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return text == "" || err == nil
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}

func (f tlsFiles) load() (*tls.Config, error) {
	cfg := &tls.Config{}
	if f.authorities.value != "" {
		pem, err := os.ReadFile(f.authorities.value)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", f.authorities.source, err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, f.authorities.invalid("a file of PEM certificates")
		}
	}
	if f.certificate.value != "" || f.key.value != "" {
		pair, err := tls.LoadX509KeyPair(f.certificate.value, f.key.value)
		if err != nil {
			return nil, fmt.Errorf("read OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY, which go together: %w", err)
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	return cfg, nil
}
