// Package secret hides credentials in free text, such as an exception's message.
//
// It knows them by where they stand (in a URL, after a name such as "password")
// and by the prefixes that their issuers give them. A bare secret of another shape passes.
// python/steplens/_secrets.py has the same rules, and testdata/credentials.txt holds both to one result.
package secret

import (
	"regexp"
	"slices"
	"strings"
)

// Redacted stands in for what is hidden.
const Redacted = "[REDACTED]"

// A rule hides the last group of its pattern that took part in a match.
type rule struct {
	// needles are in lower case, and a match has one of them. Looking for those first spares most texts the pattern.
	needles []string
	pattern *regexp.Regexp
	// harmless, unless nil, matches what stands in a credential's place and is none.
	harmless *regexp.Regexp
}

func newRule(needles, pattern string, harmless *regexp.Regexp) rule {
	return rule{strings.Fields(needles), regexp.MustCompile(pattern), harmless}
}

const (
	// A value is in quotes, which JSON within JSON escapes, or else a word without the punctuation after it.
	value = `(?:b?\\?"([^"]*[^"\\])|b?\\?'([^']*[^'\\])|([^\s"']*[^\s"'\\,;.)}\]]))`
	// assigned follows a name in a dictionary, a setting or a header.
	assigned = `(?:\\?["'] *: *| *= *|: +)`
	// nextItem follows an item in Python's text for a list.
	nextItem = `["'], *`
)

// notAToken matches what a language model's tokens and a function's signature look like: a figure, a marker or code.
var notAToken = regexp.MustCompile(`^(?:-?\d{1,7}(?:\.\d+)?[a-z]{0,2}$|(?:None|null|True|False|true|false)$|[<\[(={]|--|[\w.]+[(\[])`)

var rules = []rule{
	newRule("private", `(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(.+?)(?:-----END|$)`, nil),
	// Passwords often have an unescaped / or @. Digits and then a / are a port.
	newRule(`:// :\/`, `:\\?/\\?/((?:[^\s/:\["]*:\d*(?:[^\s\d/@"][^\s@"]*)?|[^\s/:@\["]{16,})(?:@[^\s/@"]*)*)@`, nil),
	// The same in a text that was cut short before the @.
	newRule("…", `://([^\s/:\["]*:\d*[^\s\d/@"…][^\s@"…]*)…`, nil),
	newRule("=", `(?i)[?&](?:amp;)?[\w.-]*(?:token|secret|password|passwd|pwd|key|keyid|signature|sig|credential|auth)=([^\s&"'<>]*[^\s&"'<>\\,;.)])`, nil),
	newRule("hooks", `(?:hooks\.slack\.com/\w+|/api/webhooks)/([\w/-]+)`, nil),
	newRule("bearer", `(?i)\bbearer(?: |%20)+([\w.~+/=|%:-]*[\w=])`, regexp.MustCompile(`(?i)^(?:tokens?|auth[a-z]*|scheme|realm=?)$`)),
	newRule("authorization", `(?i)authorization(?:`+assigned+`|`+nextItem+`)(?:b?\\?["'])?(?:[a-z]+(?: |%20)+)?([^\s"'\\]*[^\s"'\\,;.)}])`, nil),
	newRule("cookie", `(?i)cookie`+assigned+`(?:b?\\?["'])?([\w.-]+=[^\s;"'\\]*(?:; ?[\w.-]+=[^\s;"'\\]*)*)`, nil),
	newRule("pass pwd secret key", `(?i)(?:password|passwd|passphrase|\bpwd|secret|(?:api|access|secret|private|account|auth)[-_ ]?key(?:[-_]?id)?)`+
		`(?:`+assigned+`|:|`+nextItem+`)`+value, nil),
	newRule("token signature credential", `(?i)(?:token|signature|credentials?)(?:\\?["'] *: *| *= *)`+value, notAToken),
	// After a colon and a space, a short word is most often the rest of a sentence.
	newRule("token signature credential", `(?i)(?:token|signature|credentials?): +`+value, regexp.MustCompile(notAToken.String()+`|^[A-Z]?[a-z]{1,10}$`)),
	// These are a MySQL address, and the query of a URL within another's.
	newRule("@tcp(", `(?:^|[\s"'])([^\s"':]+:[^\s"']+)@tcp\(`, nil),
	newRule("%3d", `(?i)(?:token|secret|password|key|signature|sig|credential)%3D([\w.~+/%-]+)`, nil),
	newRule("--", `(?i)--[\w-]*(?:password|secret|key)(?: +|`+nextItem+`)`+value, regexp.MustCompile(`^--`)),
	newRule("--", `(?i)--[\w-]*token(?: +|`+nextItem+`)`+value, notAToken),
	newRule("hf_ ghp_ gho_ ghu_ ghs_ ghr_ _pat_ _v1_ sk- glpat- nvapi- xox ya29. aiza",
		`\b((?:hf_|gh[pousr]_)[A-Za-z0-9]{16,}|(?:github_pat_|wandb_v1_|sk-|glpat-|nvapi-|xox[abprs]-|ya29\.|AIza)[\w-]{16,})`, nil),
	newRule("akia asia eyj", `\b(A[KS]IA[0-9A-Z]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}[\w.-]*[\w-])`, nil),
}

// Mask returns the text with each credential replaced by Redacted.
func Mask(text string) string {
	lower := strings.ToLower(text)
	for _, r := range rules {
		if slices.ContainsFunc(r.needles, func(needle string) bool { return strings.Contains(lower, needle) }) {
			text = r.apply(text)
		}
	}
	return text
}

func (r rule) apply(text string) string {
	var masked strings.Builder
	copied := 0
	for _, groups := range r.pattern.FindAllStringSubmatchIndex(text, -1) {
		for groups[len(groups)-1] < 0 {
			groups = groups[:len(groups)-2]
		}
		from, to := groups[len(groups)-2], groups[len(groups)-1]
		if strings.HasPrefix(text[from:], Redacted) || r.harmless != nil && r.harmless.MatchString(text[from:to]) {
			continue
		}
		masked.WriteString(text[copied:from])
		masked.WriteString(Redacted)
		copied = to
	}
	if masked.Len() == 0 {
		return text
	}
	return masked.String() + text[copied:]
}

// MayBeIn reports whether an attribute of that key holds an error's text or a URL, which often quote a credential.
func MayBeIn(key string) bool {
	last := key[strings.LastIndexAny(key, "._")+1:]
	return strings.HasPrefix(key, "exception.") || strings.HasPrefix(key, "url.") || slices.Contains(riskyWords, last)
}

var riskyWords = []string{"error", "err", "message", "reason", "url", "uri", "endpoint"}
