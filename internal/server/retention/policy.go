package retention

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Policy is how much to keep. A zero field is no limit. It is the value of --retain.
type Policy struct {
	Age   time.Duration
	Bytes int64

	text string
}

var daysOrWeeks = regexp.MustCompile(`^(\d{1,4}(?:\.\d+)?)([dw])$`)

// Set adds limits such as "30d,50GB". A size must end in B, so that 10m is never taken for megabytes.
func (p *Policy) Set(text string) error {
	for limit := range strings.SplitSeq(text, ",") {
		limit = strings.TrimSpace(limit)
		age, _ := time.ParseDuration(limit)
		if match := daysOrWeeks.FindStringSubmatch(limit); match != nil {
			count, _ := strconv.ParseFloat(match[1], 64) // The pattern allows only numbers.
			age = time.Duration(count * map[string]float64{"d": 1, "w": 7}[match[2]] * float64(24*time.Hour))
		}
		size, _ := humanize.ParseBytes(limit)
		switch {
		case age > 0:
			p.Age = age
		case strings.HasSuffix(strings.ToUpper(limit), "B") && size >= minBytes && size < 1<<62:
			p.Bytes = int64(size)
		default:
			return errors.New("want an age such as 30d or 12h, a size from 100kB up such as 50GB, or both: 30d,50GB")
		}
	}
	p.text = text
	return nil
}

// minBytes refuses a slip, such as 50B, that would remove everything.
const minBytes = 100_000

func (p *Policy) String() string { return p.text }

// Type names the value in a command's help.
func (*Policy) Type() string { return "AGE,SIZE" }
