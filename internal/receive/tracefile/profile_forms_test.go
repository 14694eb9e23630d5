package tracefile_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/report"
)

var (
	distributedInfo = regexp.MustCompile(`"distributedInfo": \{.*?\},`)
	bareNumber      = regexp.MustCompile(`": ([\d.]+)`)
)

func withoutRank(profile string) string { return distributedInfo.ReplaceAllString(profile, "") }

func eventsOf(profile string) string {
	return profile[strings.Index(profile, "[") : strings.LastIndex(profile, "]")+1]
}

// fileEach saves each rank's trace in a file, whose name has the rank in place of #.
func fileEach(name string, change func(string) string) func([]string) map[string]string {
	return func(profiles []string) map[string]string {
		files := map[string]string{}
		for rank, profile := range profiles {
			files[strings.ReplaceAll(name, "#", fmt.Sprint(rank))] = change(profile)
		}
		return files
	}
}

func oneFile(join func([]string) string) func([]string) map[string]string {
	return func(profiles []string) map[string]string { return map[string]string{"all": join(profiles)} }
}

func beginWith(members string) func(string) string {
	return func(profile string) string { return strings.Replace(profile, "{", "{"+members+",", 1) }
}

func hasHint(r *report.Run, text string) bool {
	return slices.ContainsFunc(r.Hints, func(hint string) bool { return strings.Contains(hint, text) })
}

func TestEveryFormOfAJobsProfilesGivesItsVerdict(t *testing.T) {
	for name, c := range map[string]struct {
		save func([]string) map[string]string
		hint string
	}{
		"joined":          {save: oneFile(func(p []string) string { return strings.Join(p, "") })},
		"joined, marks":   {save: oneFile(func(p []string) string { return "\uFEFF" + strings.Join(p, "\uFEFF") })},
		"joined in gzip":  {save: oneFile(func(p []string) string { return gz(p[0]) + gz(p[1]) + gz(p[2]) + gz(p[3]) })},
		"an array of all": {save: oneFile(func(p []string) string { return "[" + strings.Join(p, ",") + "]\n" })},
		"a large member":  {save: fileEach("#", beginWith(`"notes": "\"}`+strings.Repeat("x", 2<<20)+`"`))},
		"unknown members": {save: fileEach("#", beginWith(`"name": "x", "host_name": 5, "a": {"ph": [{"b": "]"}]}`))},
		// These are as add_metadata and add_metadata_json write what json.dumps gives them.
		"metadata that is not JSON": {save: fileEach("#", beginWith(`"deviceProperties": [], "a": "{/"b/": /"c, d/"}", "clip": {"norm": Infinity}`))},
		"numbers as text":           {save: fileEach("#", func(p string) string { return bareNumber.ReplaceAllString(p, `": "$1"`) })},
		"a base in floats": {save: fileEach("#", func(p string) string {
			return strings.Replace(p, fmt.Sprint(profileBase, "000000000"), "1.78e+18", 1)
		})},
		"utf-16":             {save: fileEach("#", func(p string) string { return utf16(unicode.LittleEndian, unicode.UseBOM, p) })},
		"stated ranks win":   {save: fileEach("rank7_#", strings.Clone)},
		"ranks in names":     {save: fileEach("lora_rank8_rank#.json", withoutRank)},
		"numbers in names":   {save: fileEach("llama3_#.json", withoutRank), hint: "llama3_"},
		"workers with times": {save: fileEach("worker#.170000000#.pt.trace.json", withoutRank), hint: "the number in its file's name"},
		"bare arrays":        {save: fileEach("trace_#.json", eventsOf), hint: "its date is unknown"},
		"names in an archive": {hint: "trace_", save: oneFile(func(p []string) string {
			var members []member
			for rank := range p {
				members = append(members, member{fmt.Sprintf("job/trace_%d.json", rank), withoutRank(p[rank])})
			}
			return zipOf(members...)
		})},
		"names in joined traces": {hint: "worker", save: func(p []string) map[string]string {
			var all string
			for rank := range p {
				all += beginWith(fmt.Sprintf(`"traceName": "logs/worker%d.json"`, rank))(withoutRank(p[rank]))
			}
			return map[string]string{"rank0-3.json": all}
		}},
	} {
		for _, extraMS := range []float64{0, 20} {
			t.Run(fmt.Sprint(name, ", slower by ", extraMS), func(t *testing.T) {
				var profiles []string
				for rank := range 4 {
					profiles = append(profiles, gpuProfile(rank, extraMS, true, profileBase))
				}
				reports, warnings, err := reportFiles(t, c.save(profiles))
				if err != nil || warnings != nil || len(reports) != 1 {
					t.Fatalf("%d runs, %v, %v", len(reports), warnings, err)
				}
				r := reports[0]
				if r.Training.Ranks != 4 || r.Training.Steps != profiledSteps ||
					c.hint == "" && r.Hints != nil || c.hint != "" && !hasHint(r, c.hint) {
					t.Errorf("%+v, with hints %q", r.Training, r.Hints)
				}
				blamed := len(r.Findings) == 1 && r.Findings[0].Kind == finding.Straggler && slices.Equal(r.Findings[0].Ranks, []int{2})
				if extraMS == 0 && len(r.Findings) > 0 || extraMS > 0 && !blamed {
					t.Errorf("findings %+v", r.Findings)
				}
			})
		}
	}
}

func TestProfilesWhoseRanksAreInDoubtStayApartWithAHint(t *testing.T) {
	first, second := withoutRank(gpuProfile(0, 0, true, profileBase)), withoutRank(gpuProfile(1, 0, true, profileBase))
	alone := func(profile string) string { return strings.ReplaceAll(profile, "nccl", "") }
	for name, files := range map[string]map[string]string{
		"process ids":     {"vm_100.1700000000.pt.trace.json": first, "vm_101.1700000000.pt.trace.json": second},
		"no collectives":  {"trace_0.json": alone(first), "trace_1.json": alone(second)},
		"LoRA's ranks":    {"lora_rank8.json": alone(first), "lora_rank16.json": alone(second)},
		"one trace twice": {"trace_0.json": first, "trace_1.json": first},
	} {
		reports, _, err := reportFiles(t, files)
		if err != nil || len(reports) != 2 || !hasHint(reports[0], "name the files rank0.json") || !hasHint(reports[1], "name the files rank0.json") {
			t.Errorf("%s: %+v, %v", name, reports, err)
		}
	}
	if reports, _, err := reportFiles(t, map[string]string{"trace_0.json": alone(first)}); err != nil || reports[0].Hints != nil {
		t.Errorf("a job of one process: %+v, %v", reports, err)
	}
}

func TestRanksThatWereTracedAtDifferentTimesStayApartWithAHint(t *testing.T) {
	for seconds, want := range map[int64]int{0: 1, 5: 2} {
		reports, _, err := reportFiles(t, map[string]string{
			"rank0.json": withoutRank(gpuProfile(0, 0, true, profileBase)),
			"rank1.json": withoutRank(gpuProfile(1, 0, true, profileBase+seconds)),
		})
		if err != nil || len(reports) != want {
			t.Fatalf("%d s apart: %d runs, %v", seconds, len(reports), err)
		}
		for _, r := range reports {
			if hasHint(r, "clocks") != (want == 2) {
				t.Errorf("%d s apart: hints %q", seconds, r.Hints)
			}
		}
	}
}

func TestAProfilerThatStartsAgainIsAnotherRunWithAHint(t *testing.T) {
	reports, _, err := reportProfiles(t, gpuProfile(0, 0, true, profileBase), gpuProfile(0, 0, true, profileBase+5))
	if err != nil || len(reports) != 2 || hasHint(reports[0], "earlier trace") || !hasHint(reports[1], "earlier trace") {
		t.Errorf("%+v, %v", reports, err)
	}
}

func TestAWholeProfileTakesThePlaceOfItsCutOffCopy(t *testing.T) {
	dated := beginWith(fmt.Sprintf(`"baseTimeNanoseconds": %d000000000`, profileBase))
	whole, peer := dated(gpuProfile(0, 0, true, profileBase)), dated(gpuProfile(1, 0, true, profileBase))
	reports, _, err := reportProfiles(t, whole[:len(whole)/2], whole, peer)
	if err != nil || len(reports) != 2 || reports[1].Training.Ranks != 2 || reports[1].Training.StepSeconds.Count != 2*profiledSteps {
		t.Errorf("%+v, %v", reports, err)
	}
}

func TestProfilesWithoutStepsAreToldHowToGetThem(t *testing.T) {
	for name, content := range map[string]string{
		"operators":       `{"traceEvents": [{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "ts": 1, "dur": 2}]}`,
		"nothing ran":     `{"traceEvents": [{"ph": "X", "cat": "Trace", "name": "PyTorch Profiler (0)", "ts": 1, "dur": 2}]}`,
		"a list's export": `[{"name": "aten::mm", "ph": "X", "ts": 1, "dur": 2, "tid": 1, "pid": "CPU functions"}]`,
		"a rank's phases": `{"distributedInfo": {"rank": 0}, "traceEvents": [{"ph": "X", "cat": "user_annotation", "name": "checkpoint", "ts": 1, "dur": 2}]}`,
	} {
		reports, warnings, err := reportProfiles(t, content)
		if err != nil || len(reports) != 1 || len(warnings) != 1 || !hasHint(reports[0], "call its step()") || hasHint(reports[0], "--dialect") {
			t.Errorf("%s: %+v, %v, %v", name, reports, warnings, err)
		}
	}
}

func TestNothingAroundAProfileIsDroppedWithoutAWord(t *testing.T) {
	whole := gpuProfile(0, 0, true, profileBase)
	if s, err := read(t, whole+twoLines); err != nil || !strings.HasPrefix(s.spans(), "step ") || !strings.HasSuffix(s.spans(), " a b") {
		t.Errorf("OTLP after a trace: spans %q, error %v", s.spans(), err)
	}
	if s, err := read(t, whole+gz(whole)); err == nil && len(s.warnings) == 0 {
		t.Error("gzip after a trace: neither an error nor a warning")
	}
	lineAfter := strings.Count(whole, "\n") + 2
	for _, c := range []struct{ want, content string }{
		{"this profiler trace follows other text", twoLines + whole},
		{"line 4: this profiler trace follows other text", `{"lr": 0.1}` + strings.Replace(whole, "{", "{\"a\": 1,", 1)},
		{"line 5: this profiler trace follows other text", twoLines + "\n" + eventsOf(whole)},
		{"line 3: this profiler trace follows other text", `{"lr": 0.1}` + "\n" + eventsOf(whole)},
		{fmt.Sprintf("byte %d: this profiler trace cannot be read", strings.Index(whole, "\n],")), strings.Replace(whole, "\n],", "?],", 1)},
		{"it is not valid JSON from here on", `[{"ph": "X", "ts": NaN}]`},
		{"it is cut off, and another is joined on to it", whole[:strings.Index(whole, "},\n{")+3] + whole},
		{fmt.Sprintf("line %d: this is not JSON", lineAfter), whole + otlp("a") + "garbage\n" + otlp("b")},
		{`the rank is "first", and must be a number`, strings.Replace(whole, `"rank": 0`, `"rank": "first"`, 1)},
		{`an event's dur is "100,5", and must be a number`, strings.Replace(whole, `"dur": 100000.000`, `"dur": "100,5"`, 1)},
		{`an event's ts is "1.234,5", and must be a number`, strings.Replace(whole, `"ts": 0.000`, `"ts": "1.234,5"`, 1)},
		{`baseTimeNanoseconds is "now", and must be a number`, strings.Replace(whole, fmt.Sprint(profileBase, "000000000"), `"now"`, 1)},
	} {
		if _, err := read(t, c.content); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("error %v, want %q", err, c.want)
		}
	}
}

func TestFollowProfilesAsTheyAreWritten(t *testing.T) {
	content := beginWith("\n\"notes\": \""+strings.Repeat("x", 9000)+"\"\n")(gpuProfile(0, 0, true, profileBase)) +
		gpuProfile(1, 0, true, profileBase)
	want, err := read(t, content)
	must(t, err)
	dir := t.TempDir()
	f := follow(t, dir)
	for piece := range slices.Chunk([]byte(content), 2000) {
		appendTo(t, filepath.Join(dir, "in"), string(piece))
		_, err := f.follower.Poll(t.Context())
		must(t, err)
	}
	if f.spans() != want.spans() || strings.Count(f.spans(), "step ") < 2*profiledSteps || len(f.warnings) > 0 {
		t.Errorf("%d spans of %d, warnings %v", len(f.names), len(want.names), f.warnings)
	}
}

func BenchmarkReadProfiles(b *testing.B) {
	content := strings.Repeat(gpuProfile(0, 0, true, profileBase), 200)
	path := write(b, filepath.Join(b.TempDir(), "in"), content)
	b.SetBytes(int64(len(content)))
	for b.Loop() {
		_, err := tracefile.Read(b.Context(), []string{path}, discard{}, tracefile.Options{})
		must(b, err)
	}
}
