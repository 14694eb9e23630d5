package cli

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/support/access"
)

// security is what guards a command's listeners.
type security struct {
	// token may read and write, and writeToken may only write. Either may be empty.
	token, writeToken string
	allowNoToken      bool
	certificate, key  string
	// tls is set by load, and is nil for plain HTTP.
	tls *tls.Config
}

func addSecurityFlags(command *cobra.Command) *security {
	s, flags := &security{}, command.Flags()
	flags.StringVar(&s.token, "token", "", "require this bearer `TOKEN`; $STEPLENS_TOKEN keeps it out of process listings")
	flags.BoolVar(&s.allowNoToken, "allow-no-token", false, "listen beyond loopback without a token, open to anyone who can reach it")
	flags.StringVar(&s.certificate, "tls-cert", "", "serve TLS with the PEM certificate in `FILE`")
	flags.StringVar(&s.key, "tls-key", "", "the certificate's PEM key, in `FILE`")
	return s
}

// load completes the flags from the environment, and reads the certificate.
func (s *security) load() error {
	s.token = strings.TrimSpace(cmp.Or(s.token, os.Getenv("STEPLENS_TOKEN")))
	if s.certificate == "" && s.key == "" {
		return nil
	}
	if s.certificate == "" || s.key == "" {
		return misusef("--tls-cert and --tls-key go together")
	}
	certificate, err := tls.LoadX509KeyPair(s.certificate, s.key)
	if err != nil {
		return fmt.Errorf("read --tls-cert and --tls-key: %w", err)
	}
	s.tls = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	return nil
}

// loadWriteToken completes --write-token from the environment. It must be called after load.
func (s *security) loadWriteToken() error {
	s.writeToken = strings.TrimSpace(cmp.Or(s.writeToken, os.Getenv("STEPLENS_WRITE_TOKEN")))
	if s.writeToken != "" && s.writeToken == s.token {
		return misusef("the write token is the same as the token that reads; give it a value of its own")
	}
	return nil
}

// writingTokens lists the tokens that may send telemetry.
func (s *security) writingTokens() (tokens []string) {
	for _, token := range []string{s.token, s.writeToken} {
		if token != "" {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

// sendingToken is what this process gives a server with its telemetry: the token that can do the least.
func sendingToken() string {
	return cmp.Or(strings.TrimSpace(os.Getenv("STEPLENS_WRITE_TOKEN")), strings.TrimSpace(os.Getenv("STEPLENS_TOKEN")))
}

// checkExposure refuses an address beyond loopback that no token guards, unless the user has allowed that.
func (s *security) checkExposure(flag *addressFlag, guarded bool) error {
	if guarded || s.allowNoToken || !flag.beyondLoopback() {
		return nil
	}
	return misusef("--%s %s is beyond loopback, so it needs a token: set STEPLENS_TOKEN, as from 'openssl rand -hex 24'.\n"+
		"To let in anyone who can reach it, give --allow-no-token.", flag.name, flag.address)
}

// urlOf returns a listener's URL, or "" for one that is off.
func (s *security) urlOf(listener net.Listener) string {
	switch {
	case listener == nil:
		return ""
	case s.tls != nil:
		return "https://" + listener.Addr().String()
	}
	return "http://" + listener.Addr().String()
}

// announce says where a listener is, and warns if anyone may use it.
func (a *app) announce(name string, listener net.Listener, s *security, guarded bool) {
	a.notef("%-9s  %s", name, s.urlOf(listener))
	if !guarded && !access.OnLoopback(listener) {
		a.notef("warning: %s is open beyond loopback with no token, to anyone who can reach it", listener.Addr())
	}
}
