package remote

import "strings"

var escaper = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\x00", `\0`)

// Quote returns any text as a literal of SQL.
func Quote(text string) string { return "'" + escaper.Replace(text) + "'" }
