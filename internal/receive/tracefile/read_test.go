package tracefile_test

import (
	"archive/zip"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
)

func indented(doc string) string {
	var b bytes.Buffer
	_ = json.Indent(&b, []byte(strings.TrimSpace(doc)), "", "    ")
	return b.String() + "\n"
}

// prefixed puts format, with the line's number if it has a verb, before each line.
func prefixed(format, content string) string {
	var b strings.Builder
	for i, line := range slices.Collect(strings.Lines(content)) {
		b.WriteString(strings.ReplaceAll(format, "#", fmt.Sprintf("%02d", i%60)) + line)
	}
	return b.String()
}

func alternate(a, b string) string {
	var out strings.Builder
	second := slices.Collect(strings.Lines(b))
	for i, line := range slices.Collect(strings.Lines(a)) {
		out.WriteString(line + second[i])
	}
	return out.String()
}

func ranks(first, second string) string {
	return alternate(prefixed(first, indented(console("a"))), prefixed(second, indented(console("b"))))
}

func utf16(order unicode.Endianness, bom unicode.BOMPolicy, content string) string {
	out, _ := unicode.UTF16(order, bom).NewEncoder().String(content)
	return out
}

// cutGzip is gzip as a killed writer leaves it: flushed once, then cut.
func cutGzip(flushed, lost string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(flushed))
	_ = w.Flush()
	size := b.Len()
	_, _ = w.Write([]byte(lost))
	_ = w.Close()
	return b.String()[:(size+b.Len())/2]
}

func noise(size int) string {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return string(b)
}

var (
	twoLines = otlp("a") + otlp("b")
	chatter  = "step 1 | loss 2.5\nconfig: {'lr': 0.1}\n{\"event\": \"start\", \"resourceSpans\": 3}\n{\"open\": [\n42\n\"quoted\"\n}\n"

	// layouts all hold the spans a and b, and nothing to warn of.
	layouts = map[string]string{
		"json lines":           twoLines,
		"no last newline":      strings.TrimSpace(twoLines),
		"joined on one line":   strings.ReplaceAll(twoLines, "\n", ""),
		"indented":             indented(otlp("a")) + indented(otlp("b")),
		"indented and joined":  strings.TrimSpace(indented(otlp("a"))) + indented(otlp("b")),
		"not quite indented":   strings.ReplaceAll(twoLines, "[{", "[\n{"),
		"array":                "[" + otlp("a") + "," + otlp("b") + "]",
		"indented array":       indented("[" + otlp("a") + "," + otlp("b") + "]"),
		"wrapped":              `{"result":` + otlp("a") + "}\n" + indented(`{"result":`+otlp("b")+"}"),
		"empty requests":       "{}\n" + otlp("a") + "{}\n{\"resourceSpans\":[]}\n" + otlp("b"),
		"bom, crlf and blanks": "\uFEFF\r\n\r\n" + strings.ReplaceAll(twoLines, "\n", "\r\n \r\n\uFEFF"),
		"leading newline":      "\n" + twoLines,
		"cr only":              strings.ReplaceAll(indented(otlp("a"))+otlp("b"), "\n", "\r"),
		"zeros at the end":     twoLines + strings.Repeat("\x00", 9),
		"zeros within a log":   "start\n\x00\x00\n" + twoLines,
		"utf-16le":             utf16(unicode.LittleEndian, unicode.UseBOM, twoLines),
		"utf-16be":             utf16(unicode.BigEndian, unicode.UseBOM, twoLines),
		"prefixed json lines":  prefixed("[rank3]:", twoLines),
		"json lines in a log":  chatter + otlp("a") + chatter + otlp("b") + "done\n",
		"gzip":                 gz(twoLines),
		"gzip members":         gz(twoLines[:300]) + gz("") + gz(twoLines[300:]),
		"zstd":                 zst(twoLines),
		"zstd frames":          "\x50\x2a\x4d\x18\x01\x00\x00\x00x" + zst(twoLines[:300]) + zst(twoLines[300:]),
		"utf-16 in gzip":       gz(utf16(unicode.LittleEndian, unicode.UseBOM, twoLines)),
		"protobuf":             pb("a") + pb("b"),
		"protobuf in gzip":     gz(pb("a") + pb("b")),
		"frames":               frame("") + frame(pb("a")) + frame("") + frame(pb("b")),
		"zstd protobuf frames": frame(zst(pb("a"))) + frame(zst(pb("b"))),
		"zstd json frames":     frame(zst(otlp("a"))) + frame(zst(otlp("b"))),
		"frames in zstd":       zst(frame(pb("a")) + frame(pb("b"))),
		"jaeger reply":         indented(`{"data":[` + jaeger("a") + "," + jaeger("b") + `],"errors":null}`),
		"tempo export":         indented(tempo("a")) + indented(strings.Replace(tempo("b"), "scopeSpans", "instrumentationLibrarySpans", 1)),
		"tempo replies":        tempo("a") + `{"trace":` + strings.TrimSpace(otlp("b")) + `,"metrics":{}}`,
		"a job's own batches":  `{"batches":3}` + "\n" + otlp("a") + `{"batches":[{"resource":"gpu"}]}` + "\n" + otlp("b"),
		"jaeger traces":        jaeger("a") + "\n" + jaeger("b"),
		"console":              chatter + console("a") + chatter + indented(console("b")) + chatter,
		"torchrun":             ranks("[default1]:", "[default11]:"),
		"srun":                 ranks(" 1: ", "11: "),
		"mpiexec":              ranks("[0] ", "[1] "),
		"mpirun":               ranks("[1,0]<stdout>:", "[1,1]<stdout>:"),
		"bare brackets":        ranks("[rank0]", "[rank1]"),
		"ray":                  ranks("\x1b[36m(Actor pid=1)\x1b[0m ", "\x1b[36m(Actor pid=2, ip=10.0.0.2)\x1b[0m "),
		"kubectl":              ranks("[pod/a/main] 2026-01-02T03:04:#.1#Z ", "[pod/b/main] 2026-01-02T03:04:#.1#Z "),
		"docker":               prefixed("2026-01-02T03:04:#.123456789Z ", indented(console("a"))+chatter+indented(console("b"))),
		"compose":              ranks("worker-1  | ", "worker-2  | "),
		"one rank unprefixed":  ranks("", "[rank1]:"),
		"progress bar":         prefixed("[rank0]:", "\r 10%|#  | 1/10 [00:01<00:09]"+indented(console("a"))+"\r 20%|## |"+console("b")),
		"logger":               "INFO span: " + indented(console("a")) + "INFO span: " + console("b"),
		"lines within a span": strings.Replace(indented(console("a")), "\n", "\nstep 1\n", 1) +
			strings.Replace(indented(console("b")), "},\n", "},\n{\"event\": 1}\n7\n", 1),
	}
)

func TestLayouts(t *testing.T) {
	for name, content := range layouts {
		t.Run(name, func(t *testing.T) {
			s, err := read(t, content)
			if err != nil || s.spans() != "a b" || len(s.warnings) > 0 {
				t.Errorf("spans %q, warnings %v, error %v", s.spans(), s.warnings, err)
			}
			if got := s.json(t); strings.Contains(got, "shape") &&
				strings.Count(got, `[{"intValue":"1"},{"doubleValue":-2.5e-07},{"boolValue":true},{}]`) != 2 {
				t.Errorf("lines were lost from %s", got)
			}
		})
	}
}

func TestCutOff(t *testing.T) {
	span, long := indented(console("x")), otlp(fmt.Sprintf("%x", noise(500)))
	// Between its resources stand a span's flags, which look like a frame's length.
	twoResources := strings.Repeat(toProto(strings.Replace(otlp("x"), `"}]}]}]}`, `","flags":256}]}]}]}`, 1)), 2)
	for name, content := range map[string]string{
		"json lines":                twoLines + otlp("x")[:150],
		"a few bytes":               twoLines + otlp("x")[:5],
		"then a newline":            twoLines + otlp("x")[:150] + "\n\n",
		"then zeros":                twoLines + otlp("x")[:150] + "\x00\x00\x00",
		"indented":                  twoLines + indented(otlp("x"))[:400],
		"gzip":                      cutGzip(twoLines, long),
		"gzip without its trailer":  strings.TrimSuffix(gz(twoLines), gz(twoLines)[len(gz(twoLines))-8:]),
		"zstd":                      zst(twoLines) + zst(otlp("x"))[:40],
		"frame":                     frame(pb("a")) + frame(pb("b")) + frame(pb("x"))[:40],
		"frame of two resources":    frame(pb("a")) + frame(pb("b")) + frame(twoResources)[:170],
		"frame's length":            frame(pb("a")) + frame(pb("b")) + "\x00\x00",
		"protobuf":                  pb("a") + pb("b") + pb("x")[:40],
		"console":                   console("a") + console("b") + span[:300],
		"console, then a traceback": console("a") + console("b") + console("x")[:200] + "Killed\nTraceback:\n",
		"one rank of two":           prefixed("0: ", span[:300]+"\n") + prefixed("1: ", console("a")+console("b")),
		"console, then a restart":   console("a") + span[:300] + "\nstarting\n" + indented(console("b")),
		"console, then a span":      console("a") + span[:300] + indented(console("b")),
		"appended to, prefixed":     prefixed("[rank0]:", otlp("a")+otlp("x")[:150]) + prefixed("[rank0]:", otlp("b")),
		"frame appended to":         frame(zst(pb("a"))) + frame(zst(pb("x")))[:40] + frame(zst(pb("b"))),
		"long frame appended to":    frame(pb("a")) + frame(pb(strings.Repeat("x", 9000)))[:40] + frame(pb("b")),
	} {
		t.Run(name, func(t *testing.T) {
			s, err := read(t, content)
			if err != nil || s.spans() != "a b" || len(s.warnings) != 1 || !errors.Is(s.warnings[0], tracefile.ErrCutOff) {
				t.Errorf("spans %q, warnings %v, error %v", s.spans(), s.warnings, err)
			}
		})
	}
}

// The last bytes of a request may be any, so that the start of what is appended can pass for them.
func TestFrameCutAtEveryByteAndAppendedTo(t *testing.T) {
	cutOff := frame(pb("x"))
	for size := 1; size < len(cutOff); size++ {
		s, err := read(t, frame(pb("a"))+cutOff[:size]+frame(pb("b"))+frame(pb("c")))
		if err != nil || strings.Replace(s.spans(), " x", "", 1) != "a b c" || len(s.warnings) != 1 {
			t.Errorf("cut after %d of %d bytes: spans %q, warnings %v, error %v", size, len(cutOff), s.spans(), s.warnings, err)
		}
	}
}

func TestLineCutAtEveryByte(t *testing.T) {
	path := filepath.Join(t.TempDir(), "in")
	for _, format := range []func(string) string{otlp, console} {
		line := strings.TrimSpace(format("x"))
		for size := 1; size < len(line); size++ {
			for _, after := range []string{"", format("b") + format("c")} {
				s, want := new(sink), "a b c"
				if after == "" {
					want = "a"
				}
				_, err := tracefile.Read(t.Context(), []string{write(t, path, format("a")+line[:size]+after)}, s, s.options())
				if err != nil || s.spans() != want || after == "" && len(s.warnings) != 1 {
					t.Fatalf("cut after %q, then %.20q: spans %q, warnings %v, error %v", line[:size], after, s.spans(), s.warnings, err)
				}
			}
		}
	}
}

func TestLogThatStartsWithinASpan(t *testing.T) {
	s, err := read(t, indented(console("x"))[30:]+indented(console("a")))
	if err != nil || s.spans() != "a" || len(s.warnings) != 1 {
		t.Errorf("spans %q, warnings %v, error %v", s.spans(), s.warnings, err)
	}
}

func TestDamage(t *testing.T) {
	between := func(format func(string) string, old, damaged string) string {
		return format("a") + strings.Replace(format("x"), old, damaged, 1) + format("b")
	}
	indentedOTLP := func(name string) string { return indented(otlp(name)) }
	indentedSpan := func(name string) string { return indented(console(name)) }
	deep := strings.Repeat("[", 40) + strings.Repeat("]", 40)
	for name, c := range map[string]struct{ content, want string }{
		"half a line":          {otlp("a") + otlp("x")[:150] + "\n" + otlp("b"), "line 2: the JSON stops short"},
		"half a line, at a [":  {otlp("a") + otlp("x")[:18] + "\n" + otlp("b"), "line 2: the JSON stops short"},
		"half a first line":    {otlp("x")[:150] + "\n" + twoLines, "line 1: the JSON stops short"},
		"the other half":       {otlp("a") + otlp("x")[150:] + otlp("b"), "line 2: "},
		"half in a log":        {"start\n" + otlp("a") + otlp("x")[150:] + otlp("b"), "line 3: this is part of a record"},
		"garbage":              {otlp("a") + "garbage\n" + otlp("b"), "line 2: this is not JSON"},
		"syntax":               {between(otlp, `"name":`, `"name";`), `line 2: JSON at byte 204: found ";"`},
		"syntax at the end":    {twoLines + strings.Replace(otlp("x"), `"name":`, `"name";`, 1), "line 3: JSON at byte"},
		"a time":               {between(otlp, "1700000000000000000", "soon"), `line 2: JSON at byte 229: startTimeUnixNano is "soon"`},
		"a key":                {between(otlp, "resourceSpans", "resourceSpams"), "line 2: "},
		"indented":             {between(indentedOTLP, `"x"`, `x`), `line 49: "x" is not a JSON value`},
		"indented, open quote": {between(indentedOTLP, `"x"`, `"x`), "line 49: "},
		"indented, lost key":   {strings.Replace(indentedOTLP("a"), `"name"`, `XXXXXX`, 1) + otlp("b"), "line 20: this is not JSON"},
		"console half":         {console("a") + console("x")[:200] + "\n" + console("b"), "line 2: the JSON stops short"},
		"console time":         {between(indentedSpan, "2026-01-02T03:04:05", "noon"), `line 42: "noon.000006Z" is not a time`},
		"console id":           {between(console, "0x0102030405060708\"", "0xzz\""), `line 2: "0xzz" is not an id`},
		"console nesting":      {between(console, "true", deep), "line 2: messages nest"},
		"json nesting":         {between(otlp, `"name"`, `"n":`+strings.Repeat("[", 1000)), "line 2: JSON at byte 411: messages nest"},
		"jaeger process": {
			jaeger("a") + "\n" + strings.Replace(jaeger("x"), "p1", "p9", 1) + "\n" + jaeger("b"), `line 2: a span's processID is "p9"`,
		},
		"frame":          {frame(pb("a")) + frame("\x0a\x7f.") + frame(pb("b")), "byte 84: not valid OTLP"},
		"frame's length": {frame(pb("a")) + "\xff\xff\xff\xff" + pb("x") + frame(pb("b")), "byte 84: no length"},
		"frame's zstd":   {frame(pb("a")) + frame(zst(pb("x"))[:30]) + frame(pb("b")), "byte 84: the zstd data is damaged"},
		"gzip checksum":  {gz(twoLines)[:len(gz(twoLines))-8] + "12345678", "line 3: the gzip data is damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := read(t, c.content)
			if damage, ok := errors.AsType[*tracefile.Error](err); !ok || !strings.HasPrefix(err.Error(), damage.Path+": "+c.want) {
				t.Errorf("error %v, want %q", err, c.want)
			}
			s := new(sink)
			opts := s.options()
			opts.KeepGoing = true
			_, err = tracefile.Read(t.Context(), []string{write(t, filepath.Join(t.TempDir(), "in"), c.content)}, s, opts)
			if err != nil || s.spans() != "a b" && name != "indented, lost key" || len(s.warnings) != 1 {
				t.Errorf("going on: spans %q, warnings %v, error %v", s.spans(), s.warnings, err)
			}
		})
	}
}

func TestSinkErrors(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "in"), "\n"+otlp("a"))
	for _, c := range []struct {
		outcome record.Outcome
		err     error
		want    string
	}{
		{err: record.ErrTooDeep, want: "in: line 2: messages nest"},
		{outcome: record.Outcome{Rejected: 1, Reason: "short id"}, want: "in: line 2: 1 of its records cannot be used: short id"},
		{err: record.ErrUnavailable, want: "in: the store cannot"},
	} {
		s := &sink{refuse: func(record.Request) (record.Outcome, error) { return c.outcome, c.err }}
		_, err := tracefile.Read(t.Context(), []string{path}, s, tracefile.Options{})
		if err == nil || !strings.Contains(err.Error(), c.want) || c.err != nil && !errors.Is(err, c.err) {
			t.Errorf("error %v, want %q", err, c.want)
		}
	}
}

func TestCaptures(t *testing.T) {
	folders, _ := filepath.Glob("../../../testdata/captures/file-*")
	if len(folders) == 0 {
		t.Fatal("no captures")
	}
	for _, folder := range append(folders, "../../../testdata/captures/train-console") {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			var truth struct {
				Spans int
				Error bool
			}
			text, err := os.ReadFile(filepath.Join(folder, "truth.json"))
			must(t, err)
			must(t, json.Unmarshal(text, &truth))
			s := new(sink)
			summary, err := tracefile.Read(t.Context(), []string{folder}, s, s.options())
			if (err != nil) != truth.Error || !truth.Error && summary.Outcomes[record.Traces].Added != truth.Spans {
				t.Errorf("got %+v and error %v, want %+v", summary, err, truth)
			}
			if want := strings.Count(folder, "cut-last-line"); len(s.warnings) != want {
				t.Errorf("warnings %v, want %d", s.warnings, want)
			}
		})
	}
}

var notTelemetry = map[string]string{
	"empty":             "",
	"log":               chatter,
	"config.json":       indented(`{"data":[{"spans":1}],"resource":{"context":{}}}`),
	"big.json":          indented(`{"traceEvents":[` + strings.Repeat(`{"ph":"X","args":{"a":1}},`, 2000) + `{}]}`),
	"script.py":         "import json\nbody = {\"resourceSpans\": [batch]}\nspan = {\"startTimeUnixNano\": now}\n",
	"model.pt":          zipStating(zip.FileHeader{Name: "model/data.pkl", Extra: []byte("FB\x00\x00")}, otlp("x")),
	"data.tar":          tarOf(member{"1.jpg", noise(9000)}, member{"1.txt", "a cat"}),
	"timeline.json":     `[{"name":"ALLREDUCE","ph":"X","cat":"kernel","ts":1,"dur":2},`,
	"model.safetensors": "\x10\x00\x00\x00\x00\x00\x00\x00{\"weight\":{}}   " + noise(9000),
	"tokenizer.model":   "\n\x0e\n\x05<unk>\x15\x00\x00\x00\x00\x18\x02",
	"graph.pb":          "\n\x10\n\x01x\x12\x0bPlaceholder" + noise(9000),
	"weights.bin":       "\n" + noise(9000) + "\n" + otlp("x"),
	"noise.gz":          gz(noise(9000)),
}

func TestFolder(t *testing.T) {
	dir := t.TempDir()
	for name, content := range notTelemetry {
		write(t, filepath.Join(dir, "other", name), content)
		if _, err := read(t, content); err == nil || name != "script.py" && !errors.Is(err, tracefile.ErrNoTelemetry) {
			t.Errorf("%s, when named: %v", name, err)
		}
	}
	if _, err := tracefile.Read(t.Context(), []string{dir}, new(sink), tracefile.Options{}); !errors.Is(err, tracefile.ErrNoTelemetry) {
		t.Errorf("a folder without telemetry: %v", err)
	}
	write(t, filepath.Join(dir, "2", "b.txt"), gz(otlp("b")))
	write(t, filepath.Join(dir, "1.gz"), otlp("a"))
	must(t, os.Symlink(dir, filepath.Join(dir, "2", "loop")))
	must(t, os.Symlink("nowhere", filepath.Join(dir, "dangling")))
	must(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))

	s := new(sink)
	opts := s.options()
	var done, total int64
	opts.Progress = func(d, all int64) {
		if d < done || d > all {
			t.Errorf("progress went from %d to %d of %d", done, d, all)
		}
		done, total = d, all
	}
	summary, err := tracefile.Read(t.Context(), []string{dir}, s, opts)
	if want := len(notTelemetry) + 2; err != nil || s.spans() != "a b" || summary.Files != 2 ||
		summary.Skipped != want || len(s.skipped) != want || len(s.warnings) > 0 {
		t.Errorf("spans %q, %+v, skipped %q, warnings %v, error %v", s.spans(), summary, s.skipped, s.warnings, err)
	}
	if done != total || total == 0 {
		t.Errorf("progress ended at %d of %d", done, total)
	}
	if _, err := tracefile.Read(t.Context(), []string{filepath.Join(dir, "absent")}, s, opts); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing path: %v", err)
	}
}

func TestPipe(t *testing.T) {
	r, w, err := os.Pipe()
	must(t, err)
	stdin := os.Stdin
	os.Stdin = r
	defer func() { os.Stdin = stdin; r.Close() }()
	defer w.Close()
	_, err = w.WriteString(strings.Repeat(otlp("a"), 30))
	must(t, err)

	// The writer stays open, so only the context can end the read.
	ctx, cancel := context.WithCancel(t.Context())
	s := &sink{refuse: func(record.Request) (record.Outcome, error) { cancel(); return record.Outcome{}, nil }}
	if _, err := tracefile.Read(ctx, []string{"-"}, s, s.options()); !errors.Is(err, context.Canceled) || s.spans() != "a" {
		t.Errorf("spans %q, error %v", s.spans(), err)
	}
}

func TestBomb(t *testing.T) {
	content := strings.Repeat(zst(strings.Repeat("x", 1<<20)), 4000)
	if _, err := read(t, content); err == nil || !strings.Contains(err.Error(), "expands more than 1000 times") {
		t.Errorf("error %v", err)
	}
}

func TestCutCompressedFileThatWasAppendedToIsDamageWithItsOffset(t *testing.T) {
	long := otlp(fmt.Sprintf("%x", noise(500)))
	for name, c := range map[string]struct{ cutOff, later string }{
		"gzip": {cutGzip(otlp("a"), long), gz(otlp("b"))},
		"zstd": {zst(otlp("a")) + zst(otlp("x"))[:40], zst(otlp("b"))},
	} {
		s, err := read(t, c.cutOff+c.later)
		_, place, _ := strings.Cut(fmt.Sprint(err), "the "+name+" data is damaged at or before byte ")
		var offset int
		_, _ = fmt.Sscan(place, &offset)
		if s.spans() != "a" || offset < len(c.cutOff) || offset > len(c.cutOff+c.later) {
			t.Errorf("%s with a stump of %d bytes: spans %q, error %v", name, len(c.cutOff), s.spans(), err)
		}
	}
}

func TestWhatIsNotReadIsRefusedByName(t *testing.T) {
	for want, content := range map[string]string{
		"compressed with xz, which steplens does not read; decompress it first, as with 'xz -dk'": "\xfd7zXZ\x00\x00\x04" + noise(90),
		"compressed with bzip2":            "BZh91AY&SY" + noise(90),
		"compressed with lz4":              "\x04\x22\x4d\x18" + noise(90),
		"a 7z archive":                     "7z\xbc\xaf\x27\x1c" + noise(90),
		"compressed twice":                 gz(zst(twoLines)),
		"UTF-16 without a byte-order mark": utf16(unicode.LittleEndian, unicode.IgnoreBOM, twoLines),
		"a.xz: it is compressed with xz":   tarOf(member{"notes", "hello"}, member{"a.xz", "\xfd7zXZ\x00"}),
	} {
		if _, err := read(t, content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("named: error %v, want %q", err, want)
		}
		dir, s := t.TempDir(), new(sink)
		write(t, filepath.Join(dir, "refused"), content)
		write(t, filepath.Join(dir, "sound"), twoLines)
		_, err := tracefile.Read(t.Context(), []string{dir}, s, s.options())
		if err != nil || s.spans() != "a b" || len(s.skipped) != 1 || !strings.Contains(s.skipped[0], want) {
			t.Errorf("in a folder: spans %q, skipped %q, error %v, want %q", s.spans(), s.skipped, err, want)
		}
	}
}

func TestReadingGoesOnPastFilesThatFail(t *testing.T) {
	dir, damaged := t.TempDir(), otlp("a")+"garbage\n"+otlp("x")
	paths := []string{
		write(t, filepath.Join(dir, "damaged"), damaged),
		filepath.Join(dir, "absent"),
		write(t, filepath.Join(dir, "notes"), "hello"),
		write(t, filepath.Join(dir, "archive"), zipOf(member{"damaged", damaged}, member{"sound", otlp("b")})),
		write(t, filepath.Join(dir, "sound"), otlp("c")),
	}
	s := new(sink)
	opts := s.options()
	var failed []error
	opts.Failed = func(err error) { failed = append(failed, err) }
	summary, err := tracefile.Read(t.Context(), paths, s, opts)
	if err != nil || s.spans() != "a b c" || len(failed) != 4 || summary.Failed != 4 {
		t.Errorf("spans %q, %+v, failures %v, error %v", s.spans(), summary, failed, err)
	}

	// A store that fails would fail for every file.
	s.refuse = func(record.Request) (record.Outcome, error) { return record.Outcome{}, record.ErrUnavailable }
	for _, path := range paths[3:] {
		if summary, err := tracefile.Read(t.Context(), []string{path}, s, opts); !errors.Is(err, record.ErrUnavailable) || summary.Failed > 0 {
			t.Errorf("%s: %+v, error %v", path, summary, err)
		}
	}
}

func TestTempoExportOfAnyLength(t *testing.T) {
	long := indented(strings.Replace(tempo("a"), `"name"`, `"traceState":"`+strings.Repeat("x", 70<<10)+`","name"`, 1))
	if s, err := read(t, long); err != nil || s.spans() != "a" {
		t.Errorf("spans %q, error %v", s.spans(), err)
	}
}
