package tracefile_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
)

// member is a file in an archive, or a folder if its name ends in a slash.
type member struct{ name, content string }

// tarOf and zipOf write to memory, which cannot fail.
func tarOf(members ...member) string {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, m := range members {
		_ = w.WriteHeader(&tar.Header{Name: m.name, Size: int64(len(m.content))})
		_, _ = w.Write([]byte(m.content))
	}
	_ = w.Close()
	return b.String()
}

func zipOf(members ...member) string {
	var b bytes.Buffer
	w := zip.NewWriter(&b)
	for _, m := range members {
		f, _ := w.Create(m.name)
		_, _ = f.Write([]byte(m.content))
	}
	_ = w.Close()
	return b.String()
}

// tarHeader is the start of an archive, with nothing after the header.
func tarHeader(header tar.Header) string {
	var b bytes.Buffer
	_ = tar.NewWriter(&b).WriteHeader(&header)
	return b.String()
}

// zipStating has one member, whose header need not be true.
func zipStating(header zip.FileHeader, data string) string {
	var b bytes.Buffer
	w := zip.NewWriter(&b)
	header.CompressedSize64 = uint64(len(data))
	f, _ := w.CreateRaw(&header)
	_, _ = f.Write([]byte(data))
	_ = w.Close()
	return b.String()
}

var (
	memberA, memberB = member{"job/a.json", otlp("a")}, member{"job/b.json.gz", gz(pb("b"))}
	folderMembers    = []member{{"job/", ""}, memberA, memberB}
	macMembers       = []member{{"job/._a.json", "\x00\x05\x16\x07"}, memberA, {"__MACOSX/job/b", "\x00"}, {"job/.DS_Store", "\x00"}, memberB}

	// archives all hold the spans a and b in two files, and nothing to warn of or to list.
	archives = map[string]string{
		"tar":             tarOf(folderMembers...),
		"tar.gz":          gz(tarOf(folderMembers...)),
		"tar.zst":         zst(tarOf(folderMembers...)),
		"zip":             zipOf(folderMembers...),
		"padded zip":      zipOf(folderMembers...) + strings.Repeat("\x00", 2000),
		"zip in gzip":     gz(zipOf(folderMembers...)),
		"zip of macOS":    zipOf(macMembers...),
		"tar.gz of macOS": gz(tarOf(macMembers...)) + strings.Repeat("\x00", 2000),
		"joined tars":     gz(tarOf(memberA)+strings.Repeat("\x00", 3*512)) + gz(tarOf(memberB)),
		"nested":          zipOf(member{"1.tgz", gz(tarOf(member{"2.zip", zipOf(memberA)}))}, memberB),
		"escaping names":  tarOf(member{"../../a", otlp("a")}, member{"/b", otlp("b")}),
	}
)

// pipeIn makes content the standard input for the rest of a test.
func pipeIn(t *testing.T, content string) {
	r, w, err := os.Pipe()
	must(t, err)
	stdin := os.Stdin
	os.Stdin = r
	t.Cleanup(func() { os.Stdin = stdin; r.Close() })
	go func() {
		_, _ = w.WriteString(content) // A reader that stops early fails its test.
		w.Close()
	}()
}

func TestAZipThatStartsWithAPickleIsNoCheckpoint(t *testing.T) {
	if s, err := read(t, zipOf(member{"job/data.pkl", "\x80\x02"}, memberA)); err != nil || s.spans() != "a" {
		t.Errorf("spans %q, error %v", s.spans(), err)
	}
}

func TestArchivesReadLikeFolders(t *testing.T) {
	for name, content := range archives {
		for _, from := range []string{"file", "folder", "pipe"} {
			t.Run(name+" from a "+from, func(t *testing.T) {
				root := t.TempDir()
				dir := filepath.Join(root, "a", "b")
				path := map[string]string{"file": write(t, filepath.Join(dir, "in"), content), "folder": dir, "pipe": "-"}[from]
				pipeIn(t, content)
				t.Chdir(dir)
				t.Setenv("TMPDIR", dir)
				s := new(sink)
				// Even while it is read, so that a kill leaves nothing behind.
				s.refuse = func(record.Request) (record.Outcome, error) {
					inRoot, _ := os.ReadDir(root)
					inDir, _ := os.ReadDir(dir)
					if len(inRoot) != 1 || len(inDir) != 1 {
						t.Errorf("something was written: %v, %v", inRoot, inDir)
					}
					return record.Outcome{}, nil
				}
				summary, err := tracefile.Read(t.Context(), []string{path}, s, s.options())
				if err != nil || s.spans() != "a b" || summary.Files != 2 || len(s.warnings)+len(s.skipped) > 0 {
					t.Errorf("spans %q, %+v, warnings %v, skipped %q, error %v", s.spans(), summary, s.warnings, s.skipped, err)
				}
			})
		}
	}
}

func TestLinksInAnArchiveAreNotFollowed(t *testing.T) {
	outside := write(t, filepath.Join(t.TempDir(), "outside"), otlp("x"))
	s, err := read(t, tarHeader(tar.Header{Name: "soft", Typeflag: tar.TypeSymlink, Linkname: outside})+
		tarHeader(tar.Header{Name: "hard", Typeflag: tar.TypeLink, Linkname: outside})+
		tarOf(memberA, member{"new\nline\x1b[2J", "hello"}))
	want := []string{"in: soft: not a regular file", `in: "new\nline\x1b[2J": not telemetry`}
	if err != nil || s.spans() != "a" || !slices.Equal(s.skipped, want) {
		t.Errorf("spans %q, skipped %q, error %v", s.spans(), s.skipped, err)
	}
}

func TestArchiveThatIsCutOff(t *testing.T) {
	whole := tarOf(memberA, member{"b", otlp("b") + otlp(fmt.Sprintf("%x", noise(900)))})
	for name, content := range map[string]string{"tar": whole[:2200], "tar.gz": cutGzip(whole[:2200], whole[2200:])} {
		s, err := read(t, content)
		if err != nil || s.spans() != "a b" || len(s.warnings) != 2 || !strings.Contains(s.warnings[1].Error(), "in: the archive is cut off") {
			t.Errorf("%s: spans %q, warnings %v, error %v", name, s.spans(), s.warnings, err)
		}
	}
}

func TestArchivesThatAreRefused(t *testing.T) {
	sound := zipOf(folderMembers...)
	many := slices.Repeat([]member{{"job/", ""}}, 100_001)
	// No one member is past the limit.
	large := member{"large", strings.Repeat(zst(strings.Repeat("x", 1<<20)), 200)}
	packed := gz(tarOf(memberA))
	for name, c := range map[string]struct{ content, want string }{
		"a damaged member":   {tarOf(member{"job/x", otlp("a") + "garbage\n" + otlp("b")}), "in: job/x: line 2: this is not JSON"},
		"a damaged header":   {tarOf(memberA)[:1024] + noise(512), "in: the tar archive is damaged"},
		"gzip's checksum":    {packed[:len(packed)-8] + "12345678", "the gzip data is damaged"},
		"more after the tar": {packed + otlp("b"), "the gzip data is damaged"},
		"zip's checksum": {
			zipStating(zip.FileHeader{Name: "x", CRC32: 1, UncompressedSize64: uint64(len(twoLines))}, twoLines),
			"in: x: line 3: the archive is damaged here",
		},
		"half a zip":        {sound[:len(sound)/2], "in: the zip archive is cut off or damaged"},
		"joined zips":       {zipOf(memberA) + zipOf(memberB), "several zip archives end to end"},
		"more after a zip":  {zipOf(memberA) + otlp("b"), "other data follows the zip archive"},
		"a password":        {zipStating(zip.FileHeader{Name: "x", Flags: 1}, "secret"), "in: x: it is encrypted"},
		"another method":    {zipStating(zip.FileHeader{Name: "x", Method: 14}, "lzma"), "in: x: it is compressed with another method"},
		"members of a tar":  {zst(tarOf(many...)), "over 100,000 members; unpack it"},
		"members of a zip":  {zipOf(many...), "over 100,000 members; unpack it"},
		"the size of a tar": {tarHeader(tar.Header{Name: "x", Size: 65 << 30}), "holds over 64 GiB; unpack it"},
		"the size of a zip": {zipStating(zip.FileHeader{Name: "x", UncompressedSize64: 1<<64 - 1}, "x"), "holds over 64 GiB; unpack it"},
		"nesting": {
			tarOf(member{"1", zipOf(member{"2", tarOf(member{"3", sound})})}), "in: 1: 2: 3: archives are nested more than 3 deep",
		},
		"a bomb in pieces": {zipOf(large, large, large), "expands more than 1000 times"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := read(t, c.content); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("error %v, want %q", err, c.want)
			}
		})
	}
	if s, err := read(t, zst(tarOf(append(many[:99_999:99_999], memberA)...))); err != nil || s.spans() != "a" {
		t.Errorf("at the limit: spans %q, error %v", s.spans(), err)
	}
}

func TestZipFromAPipeNeedsATemporaryFolder(t *testing.T) {
	pipeIn(t, archives["zip"])
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "absent"))
	_, err := tracefile.Read(t.Context(), []string{"-"}, new(sink), tracefile.Options{})
	if !errors.Is(err, os.ErrNotExist) || !strings.Contains(err.Error(), "set TMPDIR") {
		t.Errorf("error %v", err)
	}
}

func TestFollowAnArchiveAsItIsCopied(t *testing.T) {
	members := []member{memberA, {"notes", "hello"}, memberB}
	for name, content := range map[string]string{"tar": tarOf(members...), "tar.gz": gz(tarOf(members...)), "zip": zipOf(members...)} {
		dir := t.TempDir()
		f := follow(t, dir)
		for piece := range slices.Chunk([]byte(content), 100) {
			appendTo(t, filepath.Join(dir, "in"), string(piece))
			_, err := f.follower.Poll(t.Context())
			must(t, err)
		}
		if notes := strings.Count(strings.Join(f.skipped, "\n"), "notes"); f.spans() != "a b" || len(f.warnings) > 0 || notes != 1 {
			t.Errorf("%s: spans %q, warnings %v, skipped %q", name, f.spans(), f.warnings, f.skipped)
		}
	}
}
