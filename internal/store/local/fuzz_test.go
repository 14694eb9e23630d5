package local

import (
	"fmt"
	"hash/crc32"
	"reflect"
	"strings"
	"testing"
)

// The checksum is made to fit, so that what lies behind it is reached.
func FuzzManifest(f *testing.F) {
	f.Add(`{"format":1,"generation":2,"first_log":3,"parts":[{"file":"000000000002-logs.parquet","records":1,"checksums":"AAAAAA=="}],`)
	f.Add(`{"format":1,"parts":[{"file":"../000000000002-logs.parquet"}],`)
	f.Add(`{"format":1,"parts":[null],`)
	f.Fuzz(func(t *testing.T, start string) {
		m, sound := decodeManifest(fmt.Appendf(nil, "%s%s:%d}", start, checksumKey, crc32.Checksum([]byte(start), castagnoli)))
		if !sound {
			return
		}
		for _, entry := range m.Parts {
			if name := partName(m.lastPartNumber(), entry.signal()); strings.Contains(entry.File, "/") || entry.File > name {
				t.Errorf("it lists %q, and the last is %q", entry.File, name)
			}
		}
		text, err := m.encode()
		again, sound := decodeManifest(text)
		again.Checksum = m.Checksum
		if err != nil || !sound || !reflect.DeepEqual(m, again) {
			t.Errorf("%+v comes back as %+v (%v)", m, again, err)
		}
	})
}
