package remote

import (
	"slices"
	"strings"
	"testing"
)

func FuzzParseAddress(f *testing.F) {
	f.Add("user:", "@a,[::1]:9001/db?secure&cluster=c")
	f.Add("", "@host/db")
	f.Add("host/db?password=", "")
	const secret = "s3same"
	f.Fuzz(func(t *testing.T, before, after string) {
		unset := func(string) string { return "" }
		// These options would open the files that they name.
		if text := before + after; strings.Contains(text, "ca") || strings.Contains(text, "key") ||
			strings.Contains(text, "%") || strings.Contains(text, secret) {
			return
		}
		a, err := ParseAddress(scheme+before+secret+after, unset)
		if err != nil {
			if strings.Contains(err.Error(), secret) {
				t.Errorf("the error repeats the text: %v", err)
			}
			return
		}
		if strings.Contains(a.password, secret) && strings.Contains(a.String(), secret) || strings.ContainsAny(a.Database+a.Cluster, "`'\"\\/ ") {
			t.Errorf("it gives %v, in the cluster %q", a, a.Cluster)
		}
		if again, err := ParseAddress(a.String(), unset); err != nil || again.Database != a.Database || !slices.Equal(again.Hosts, a.Hosts) {
			t.Errorf("%v comes back as %v (%v)", a, again, err)
		}
	})
}
