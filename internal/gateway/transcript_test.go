package gateway

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/instrument/spantest"
)

const inputMessages, outputMessages = "gen_ai.input.messages", "gen_ai.output.messages"

func TestContentIsRecordedOnlyIfAskedFor(t *testing.T) {
	const toolTurns = `{"role":"assistant","parts":[{"type":"tool_call","id":"t1","name":"ls","arguments":"{}"}]},` +
		`{"role":"tool","parts":[{"type":"tool_call_response","id":"t1","response":"a.txt"}]}`
	for _, c := range []struct{ path, request, reply, prompt, completion string }{
		{
			chatPath, `{"messages":[{"role":"user","name":"u","content":[{"type":"text","text":"é\n"},{"type":"image_url","image_url":{"url":"data:"}}]},` +
				`{"role":"assistant","content":null,"tool_calls":[{"id":"t1","type":"function","function":{"name":"ls","arguments":"{}"}}]},` +
				`{"role":"tool","tool_call_id":"t1","content":"a.txt"}]}`,
			events(`{"choices":[{"delta":{"content":"x"},"index":1},{"delta":{"reasoning_content":"hm"}}]}`,
				`{"choices":[{"delta":{"content":"y"},"index":1}]}`,
				`{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"t2","function":{"name":"cat","arguments":"{"}}]}}]}`,
				`{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"}"}}]},"finish_reason":"tool_calls"}]}`),
			`[{"role":"user","parts":[{"type":"text","content":"é\n"}]},` + toolTurns + `]`,
			`[{"role":"assistant","parts":[{"type":"reasoning","content":"hm"},{"type":"tool_call","id":"t2","name":"cat","arguments":"{}"}],"finish_reason":"tool_calls"},` +
				`{"role":"assistant","parts":[{"type":"text","content":"xy"}]}]`,
		},
		{
			"/v1/completions", `{"prompt":"a"}`, `{"choices":[{"text":"b","finish_reason":"stop"}]}`,
			`[{"role":"user","parts":[{"type":"text","content":"a"}]}]`,
			`[{"role":"assistant","parts":[{"type":"text","content":"b"}],"finish_reason":"stop"}]`,
		},
		{
			"/v1/responses", `{"instructions":"be brief","input":[{"type":"function_call","call_id":"t1","name":"ls","arguments":"{}"},` +
				`{"type":"function_call_output","call_id":"t1","output":"a.txt"}]}`,
			events(`{"type":"response.output_text.delta","delta":"ok"}`,
				`{"type":"response.completed","response":{"output":[{"role":"assistant","content":[{"text":"ok"}]}]}}`),
			`[` + toolTurns + `]`, `[{"role":"assistant","parts":[{"type":"text","content":"ok"}]}]`,
		},
	} {
		for record, want := range map[bool]values{
			false: {inputMessages: nil, outputMessages: nil}, true: {
				inputMessages: c.prompt, outputMessages: c.completion, "steplens.gateway.content_cut": nil,
			},
		} {
			f := start(t, Config{RecordContent: record}, upstream(t, replying(c.reply)))
			f.post(200, c.path, c.request)
			f.last(want)
		}
	}
}

func TestLongContentIsBounded(t *testing.T) {
	var turns []string
	for i := range 5000 {
		turns = append(turns, fmt.Sprintf(`{"role":"user","content":"turn %d"}`, i))
	}
	token := strings.Replace(tokenEvent, "hi", strings.Repeat("x", 1000), 1)
	f := start(t, Config{RecordContent: true}, upstream(t, replying(strings.Repeat(token, 200)+stopEvent)))
	f.post(200, chatPath, `{"messages":[`+strings.Join(turns, ",")+`]}`)
	got := spantest.ValuesOf(f.last(values{"steplens.gateway.content_cut": true}).Attributes())
	for key, kept := range map[string]string{inputMessages: "turn 4999", outputMessages: `"finish_reason":"stop"`} {
		if text := got[key].(string); len(text) > maxTextBytes*3/2 || !json.Valid([]byte(text)) || !strings.Contains(text, kept) {
			t.Errorf("%s has %d bytes, and ends in %s", key, len(text), text[len(text)-100:])
		}
	}
}

func TestInstructionsAreRecordedApartFromTheMessages(t *testing.T) {
	for record, want := range map[bool]any{false: nil, true: `[{"type":"text","content":"be brief"}]`} {
		f := start(t, Config{RecordContent: record}, upstream(t, replying("{}")))
		f.post(200, "/v1/responses", `{"instructions":"be brief","input":"hello"}`)
		f.last(values{"gen_ai.system_instructions": want})
	}
}
