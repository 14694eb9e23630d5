package launch

import (
	"encoding/json"

	"github.com/steplens/steplens/internal/dialect"
)

// namesFile tells the hook what the job's own spans are. The package has one with the built-in
// names, for use without the launcher, and the launcher replaces that in the copy that it unpacks.
// A variable could not pass the names, since a dialect may be larger than one can hold.
const namesFile = "steplens/_names.json"

// hookNames returns the content of namesFile: the attributes that number a step, and a pattern with its role on each line.
// A loose pattern has the word "loose" after its role.
func hookNames(t *dialect.Training) []byte {
	encode := func(texts ...string) string {
		text, _ := json.Marshal(texts) // Strings always encode.
		return string(text)
	}
	text := []byte(`{"step_number": ` + encode(t.StepNumber...) + `, "roles": [`)
	for i, rule := range t.Rules() {
		if i > 0 {
			text = append(text, ',')
		}
		line := []string{rule.Pattern, rule.Role}
		if rule.Loose {
			line = append(line, "loose")
		}
		text = append(text, "\n"+encode(line...)...)
	}
	return append(text, "\n]}\n"...)
}
