package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/report/picture"
	"github.com/steplens/steplens/internal/report/viewer"
)

// urlFlag is the address of a web page. It is nil until it is set.
type urlFlag struct{ url *url.URL }

func (f *urlFlag) Set(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return errors.New("want a URL with its scheme and host, such as https://hub.example.com/steplens/")
	}
	f.url = u
	return nil
}

func (f *urlFlag) String() string {
	if f.url == nil {
		return ""
	}
	return f.url.String()
}

func (*urlFlag) Type() string { return "URL" }

// isOtherThanPage tells the telemetry that --html would take for its FILE if that were left out.
func isOtherThanPage(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 512)) // What cannot be read is no page.
	return !strings.HasPrefix(http.DetectContentType(start), "text/html")
}

// writeHTML touches the file only once the whole page is made.
func (a *app) writeHTML(ctx context.Context, path string, reports []*report.Run, selected *selection, d *dialect.Dialect) error {
	if isOtherThanPage(path) {
		return misusef("--html would overwrite %s, which is not a web page; give the file to write, as in --html report.html", path)
	}
	page, err := pageOf(ctx, reports, selected, d)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, page, 0o666); err != nil {
		return fmt.Errorf("--html: %w", err)
	}
	a.notef("wrote %s", path)
	return nil
}

func pageOf(ctx context.Context, reports []*report.Run, selected *selection, d *dialect.Dialect) ([]byte, error) {
	var stored []picture.Stored
	for _, run := range selected.runs {
		stored = append(stored, picture.Stored{Source: selected.source, Run: run, Dialect: d})
	}
	var page bytes.Buffer
	err := viewer.WriteFile(ctx, &page, reports, stored)
	return page.Bytes(), err
}
