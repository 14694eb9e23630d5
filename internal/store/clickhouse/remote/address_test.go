package remote

import (
	"fmt"
	"strings"
	"testing"
)

func variables(pairs ...string) func(string) string {
	return func(name string) string {
		for i := 0; i < len(pairs); i += 2 {
			if "STEPLENS_STORE_"+pairs[i] == name {
				return pairs[i+1]
			}
		}
		return ""
	}
}

func TestAddresses(t *testing.T) {
	for _, c := range []struct {
		url       string
		variables []string
		want      string
	}{
		{" clickhouse://db/runs/\n", nil, "clickhouse://db:9000/runs : false "},
		{"clickhouse://db/runs?secure", nil, "clickhouse://db:9440/runs : true "},
		{"clickhouse://me:a%2Fb@c@one:1,[::1]:2,[::2]/runs?cluster=lab", nil, "clickhouse://one:1,[::1]:2,[::2]:9000/runs me:a/b@c false lab"},
		{"clickhouse://db/runs?user=me&password=a%26b", nil, "clickhouse://db:9000/runs me:a&b false "},
		{"clickhouse://db/runs", []string{"USER", "you", "PASSWORD", "/?#", "SECURE", "1"}, "clickhouse://db:9440/runs you:/?# true "},
		{
			"clickhouse://me@db/runs?secure=false", []string{"USER", "you", "PASSWORD", "word", "SECURE", "1"},
			"clickhouse://db:9000/runs me:word false ",
		},
	} {
		a, err := ParseAddress(c.url, variables(c.variables...))
		if err != nil {
			t.Errorf("%s: %v", c.url, err)
		} else if got := fmt.Sprintf("%v %s:%s %v %s", a, a.user, a.password, a.tls != nil, a.Cluster); got != c.want {
			t.Errorf("%s: got %q, want %q", c.url, got, c.want)
		}
	}
}

func TestBadAddressesNameTheFixAndNotThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"https://me:sesame@db:8443/runs":               "native protocol",
		"clickhouse://me:sesame@db":                    "database's name",
		"clickhouse://me:sesame@db/a`b":                "database's name",
		"clickhouse://me:sesame@/runs":                 "HOST:PORT",
		"clickhouse://me:sesame/runs":                  "HOST:PORT",
		"clickhouse://me:sesame@db:70000/runs":         "HOST:PORT",
		"clickhouse://me:1/sesame@db/runs":             "%2F",
		"clickhouse://me:1?sesame@db/runs":             "%2F",
		"clickhouse://me:1#sesame@db/runs":             "%2F",
		"clickhouse://me:%sesame@db/runs":              "%25",
		"clickhouse://db/runs?password=a&sesame":       "only these options",
		"clickhouse://db/runs?secure=sesame":           "true or false",
		"clickhouse://db/runs?cluster=sesame'":         "cluster's name",
		"clickhouse://db/runs?cert=a":                  "go together",
		"clickhouse://db/runs?cert=sesame&key=sesame":  "no such file",
		"clickhouse://db/runs?ca=address.go":           "no PEM certificate",
		"clickhouse://db/runs?ca=address.go&secure=no": "true or false",
		"clickhouse://db/runs?ca=address.go&secure=0":  "need TLS",
	} {
		if _, err := ParseAddress(url, variables()); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
}
