package dialect

import (
	"slices"
	"strings"
	"testing"
)

func TestTheFirstRuleToMatchGivesTheRole(t *testing.T) {
	rules := Builtin().Training.Rules()
	keys := map[Role]string{}
	for _, each := range rules {
		name := strings.ReplaceAll(each.Pattern, "*", "x")
		first := rules[slices.IndexFunc(rules, func(r Rule) bool { return pattern{parts: strings.Split(r.Pattern, "*")}.match(name) })]
		role := Builtin().Training.Role(name)
		if key, seen := keys[role]; seen && key != first.Role {
			t.Errorf("the rules call %s %s, and Role calls it %s", name, first.Role, key)
		}
		keys[role] = first.Role
	}
	if keys[RoleStep] != "step" || keys[RoleWork] != "work" || keys[RoleBackward] != "backward" {
		t.Errorf("the roles have the keys %v", keys)
	}
}
