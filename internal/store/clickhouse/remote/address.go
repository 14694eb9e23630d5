package remote

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Address says where a database is, and how to log in. Printing it shows no credential.
type Address struct {
	// Hosts are tried in turn. Each has a port.
	Hosts    []string
	Database string
	// Cluster, if set, asks for the sharded form.
	Cluster string

	user, password string
	tls            *tls.Config
}

const (
	scheme = "clickhouse://"
	// These are ClickHouse's defaults for its native protocol.
	plainPort, securePort = "9000", "9440"
)

// options may each be in the URL's query, or else in the variable STEPLENS_STORE_ and its name in capitals.
var options = []string{"user", "password", "secure", "ca", "cert", "key", "cluster"}

// Names are put into SQL and into Keeper's paths, so they are kept plain.
var (
	plainName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`)
	hostName  = regexp.MustCompile(`^[A-Za-z0-9_.:%-]+$`)
)

// ParseAddress reads clickhouse://[USER[:PASSWORD]@]HOST[:PORT][,HOST...]/DATABASE[?OPTION=VALUE...].
// Its errors repeat no part of the text, since a slip can leave the password in any of them.
func ParseAddress(text string, getenv func(string) string) (*Address, error) {
	rest, ok := strings.CutPrefix(strings.TrimSpace(text), scheme)
	if !ok {
		return nil, errors.New("want clickhouse://HOST:PORT/DATABASE, with the port of the native protocol")
	}
	authority, path, _ := strings.Cut(rest, "/")
	at := strings.LastIndex(authority, "@")
	// net/url takes one host only.
	u, err := url.Parse(scheme + authority[:at+1] + "host/" + path)
	if err != nil || u.Host != "host" || strings.ContainsAny(path, "@#") {
		return nil, errors.New("it is no URL; write any of / ? # @ % in a password as %2F %3F %23 %40 %25, or set STEPLENS_STORE_PASSWORD")
	}
	query, err := url.ParseQuery(u.RawQuery)
	for name := range query {
		if !slices.Contains(options, name) {
			err = errors.ErrUnsupported
		}
	}
	if err != nil {
		return nil, fmt.Errorf("after the ? go only these options, as NAME=VALUE joined by &: %s", strings.Join(options, ", "))
	}
	option := func(name string) string {
		return cmp.Or(query.Get(name), getenv("STEPLENS_STORE_"+strings.ToUpper(name)))
	}

	password, _ := u.User.Password()
	a := &Address{
		Database: strings.Trim(u.Path, "/"), Cluster: option("cluster"),
		user: cmp.Or(u.User.Username(), option("user")), password: cmp.Or(password, option("password")),
	}
	if !plainName.MatchString(a.Database) {
		return nil, errors.New("end it with a database's name, of letters, digits, _ . and -, as in clickhouse://HOST:9000/steplens")
	}
	if a.Cluster != "" && !plainName.MatchString(a.Cluster) {
		return nil, errors.New("a cluster's name may have only letters, digits, _ . and -")
	}
	if query.Has("secure") && query.Get("secure") == "" {
		query.Set("secure", "true") // A bare ?secure must not mean plain text.
	}
	a.tls, err = loadTLS(option)
	if err != nil {
		return nil, err
	}
	return a, a.setHosts(authority[at+1:])
}

func (a *Address) setHosts(list string) error {
	for item := range strings.SplitSeq(list, ",") {
		host, port, err := net.SplitHostPort(item)
		if err != nil {
			host, port = strings.Trim(item, "[]"), plainPort
			if a.tls != nil {
				port = securePort
			}
		}
		number, _ := strconv.ParseUint(port, 10, 17)
		if number == 0 || number > 65535 || !hostName.MatchString(host) || strings.Contains(host, ":") && item[0] != '[' {
			return errors.New("want HOST or HOST:PORT after clickhouse://, or several with commas")
		}
		a.Hosts = append(a.Hosts, net.JoinHostPort(host, port))
	}
	return nil
}

// loadTLS returns nil for plain text. Naming a certificate turns TLS on.
func loadTLS(option func(string) string) (*tls.Config, error) {
	authority := option("ca")
	certificate := option("cert")
	key := option("key")
	named := authority+certificate+key != ""
	secure, err := strconv.ParseBool(cmp.Or(option("secure"), strconv.FormatBool(named)))
	switch {
	case err != nil:
		return nil, errors.New("the option secure is true or false")
	case !secure && named:
		return nil, errors.New("the options ca, cert and key need TLS, which secure turns off")
	case !secure:
		return nil, nil
	case (certificate == "") != (key == ""):
		return nil, errors.New("the options cert and key go together")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if certificate != "" {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		if err != nil {
			return nil, fmt.Errorf("the options cert and key name PEM files: %w", withoutPath(err))
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if authority != "" {
		pem, err := os.ReadFile(authority)
		if err != nil {
			return nil, fmt.Errorf("the option ca names a PEM file: %w", withoutPath(err))
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, errors.New("the file that the option ca names has no PEM certificate")
		}
	}
	return config, nil
}

// withoutPath drops the path from an error, in case a private key was given in place of its file's name.
func withoutPath(err error) error {
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		return failed.Err
	}
	return err
}

func (a *Address) String() string { return scheme + strings.Join(a.Hosts, ",") + "/" + a.Database }

// At returns the address of a database on some other hosts, with the same credentials.
func (a *Address) At(database string, hosts ...string) *Address {
	other := *a
	other.Database, other.Hosts = database, hosts
	return &other
}

// Node returns where to reach a server of the cluster. Servers often speak plain text to each other and TLS to clients.
func (a *Address) Node(host string, port uint16) string {
	text := strconv.Itoa(int(port))
	if a.tls != nil && text == plainPort {
		_, text, _ = net.SplitHostPort(a.Hosts[0]) // It was joined above.
	}
	return net.JoinHostPort(host, text)
}
