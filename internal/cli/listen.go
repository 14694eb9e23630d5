package cli

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// addressOff switches a listener off.
const addressOff = "off"

// addressFlag is the address of one listener.
type addressFlag struct{ name, address string }

func addAddressFlag(command *cobra.Command, name, address, usage string) *addressFlag {
	f := &addressFlag{name, address}
	command.Flags().Var(f, name, usage+", or off")
	return f
}

func (f *addressFlag) Set(text string) error {
	f.address = cmp.Or(text, addressOff)
	if f.address == addressOff {
		return nil
	}
	if _, port, err := net.SplitHostPort(text); err == nil {
		if _, err := strconv.ParseUint(port, 10, 16); err == nil {
			return nil
		}
	}
	return errors.New("want HOST:PORT, such as 127.0.0.1:4317, or off")
}

func (f *addressFlag) String() string { return f.address }
func (*addressFlag) Type() string     { return "ADDR" }

// listen returns nil for a listener that is off.
func (f *addressFlag) listen() (net.Listener, error) {
	if f.address == addressOff {
		return nil, nil
	}
	listener, err := net.Listen("tcp", f.address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is in use, perhaps by a Collector, Jaeger or another steplens; stop that, or give another address with --%s", f.address, f.name)
	}
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", f.name, err)
	}
	return listener, nil
}

func onLoopback(listener net.Listener) bool { return listener.Addr().(*net.TCPAddr).IP.IsLoopback() }

// securityFlags guard every listener.
type securityFlags struct{ token, certificate, key string }

func addSecurityFlags(command *cobra.Command) *securityFlags {
	f := &securityFlags{}
	command.Flags().StringVar(&f.token, "token", "", "require this bearer `TOKEN`; $STEPLENS_TOKEN keeps it out of process listings")
	command.Flags().StringVar(&f.certificate, "tls-cert", "", "serve TLS with the PEM certificate in `FILE`")
	command.Flags().StringVar(&f.key, "tls-key", "", "the certificate's PEM key, in `FILE`")
	return f
}

// load returns the token and the TLS settings, each of which may be empty.
func (f *securityFlags) load() (string, *tls.Config, error) {
	token := strings.TrimSpace(cmp.Or(f.token, os.Getenv("STEPLENS_TOKEN")))
	if f.certificate == "" && f.key == "" {
		return token, nil, nil
	}
	if f.certificate == "" || f.key == "" {
		return "", nil, misusef("--tls-cert and --tls-key go together")
	}
	certificate, err := tls.LoadX509KeyPair(f.certificate, f.key)
	if err != nil {
		return "", nil, fmt.Errorf("read --tls-cert and --tls-key: %w", err)
	}
	return token, &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}, nil
}
