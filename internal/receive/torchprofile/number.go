package torchprofile

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
)

// number is a JSON value that should be a number, and may be one in quotes. It is empty if absent or null.
type number []byte

// numberOf takes any value, so that the error for a wrong one can name its member.
func numberOf(v value) number {
	if v.IsNull() {
		return nil
	}
	return bytes.Trim(v.Raw, `" `)
}

// scaled returns the number times ten to the power of digits, up to 3, without any further fraction.
// It works on the text, since a float64 would lose the fraction of a time since 1970.
func (n number) scaled(digits int) (int64, error) {
	text := string(n)
	if strings.ContainsAny(text, "eE") {
		value, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return 0, err
		}
		text = strconv.FormatFloat(value, 'f', digits, 64)
	}
	whole, fraction, _ := strings.Cut(text, ".")
	if whole == "" || strings.Trim(fraction, "0123456789") != "" {
		return 0, strconv.ErrSyntax
	}
	// With 63 bits, two of them can be added.
	return strconv.ParseInt(whole+(fraction + "000")[:digits], 10, 63)
}

// orZero reads an argument of an event. Those are free-form, so one that is no number is no damage.
func (n number) orZero() int64 {
	value, err := n.scaled(0)
	if err != nil {
		return 0
	}
	return value
}

// readInto sets a member's value, unless it is absent.
func (n number) readInto(into *int64, member string) error {
	if len(n) == 0 {
		return nil
	}
	value, err := n.scaled(0)
	if err != nil {
		return n.invalid(member)
	}
	*into = value
	return nil
}

func (n number) invalid(member string) error {
	return fmt.Errorf("%s is %.40q, and must be a number such as 12 or 12.5; correct it, or export the trace again", member, string(n))
}
