package retention

import (
	"testing"
	"time"
)

// What is accepted limits something, and never to nothing.
func FuzzPolicy(f *testing.F) {
	for _, text := range []string{"30d,50GB", "1.5w", "12h", "100 kB", "10m", "9999w", "1,000MB", "-1h"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var p, again Policy
		if p.Set(text) != nil {
			return
		}
		if p.Age < 0 || p.Bytes != 0 && p.Bytes < minBytes || p.Age == 0 && p.Bytes == 0 || time.Now().Add(-p.Age).UnixNano() > time.Now().UnixNano() {
			t.Errorf("%q gives %+v", text, p)
		}
		if err := again.Set(p.String()); err != nil || again != p {
			t.Errorf("%+v comes back as %+v (%v)", p, again, err)
		}
	})
}
