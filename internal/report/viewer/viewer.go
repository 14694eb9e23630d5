// Package viewer holds the built web viewer, whose source is in web/. It serves
// it as a page, and writes it with a report's pictures as a file.
package viewer

import (
	"context"
	"crypto/sha256"
	_ "embed" // for the bundle
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"io"
	"regexp"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/report/picture"
	"github.com/steplens/steplens/internal/support/secret"
)

var (
	//go:embed bundle/viewer.js
	script string
	//go:embed bundle/viewer.css
	style string
	//go:embed page.html
	pageText string

	page = template.Must(template.New("page").Parse(pageText))
)

// policy returns a Content-Security-Policy that lets nothing run or load but the inline bundle, which it names by its hash.
func policy(connect string) string {
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return base64.StdEncoding.EncodeToString(sum[:])
	}
	return fmt.Sprintf("default-src 'none'; script-src 'sha256-%s'; style-src 'sha256-%s'; img-src data:; connect-src %s; "+
		"base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'", hash(script), hash(style), connect)
}

// saved is what a file has in place of a server.
type saved struct {
	Written time.Time  `json:"written"`
	Runs    []savedRun `json:"runs"`
}

type savedRun struct {
	Overview *picture.Overview `json:"overview"`
	// Pictures are keyed by their name, a space, and the key of their finding if they have one.
	Pictures map[string]any `json:"pictures"`
}

func write(w io.Writer, connect string, data json.RawMessage) error {
	return page.Execute(w, map[string]any{
		"Policy": policy(connect), "Script": template.JS(script), "Style": template.CSS(style), "Saved": data,
	})
}

// WritePage writes the page that asks a server for its data. It names no address, so it works under any.
func WritePage(w io.Writer) error { return write(w, "'self'", nil) }

// WriteFile writes a page that needs no server: some reports, with the pictures
// that prove their findings. Stored has the run of each report.
func WriteFile(ctx context.Context, w io.Writer, reports []*report.Run, stored []picture.Stored) error {
	data := &saved{Written: time.Now().UTC(), Runs: []savedRun{}}
	for i, r := range reports {
		album := picture.New(r)
		run := savedRun{album.Overview(), map[string]any{}}
		// The first stands for the run as a whole, which gets every picture.
		for _, f := range append([]picture.Finding{{Pictures: picture.Names}}, run.Overview.Findings...) {
			for _, name := range f.Pictures {
				if !slices.Contains(picture.Names, name) {
					continue
				}
				options := picture.Options{Width: picture.DefaultWidth, Height: picture.DefaultHeight, Finding: f.Key}
				drawn, err := album.Draw(ctx, stored[i], name, options)
				if err == nil {
					run.Pictures[name+" "+f.Key] = drawn
				} else if !errors.Is(err, picture.ErrAbsent) {
					return fmt.Errorf("draw run %q: %w", r.ID, err)
				}
			}
		}
		data.Runs = append(data.Runs, run)
	}
	masked, err := maskedJSON(data)
	if err != nil {
		return err
	}
	return write(w, "'none'", masked)
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// maskedJSON hides the credentials in every text of a value, since a saved page is passed around.
func maskedJSON(value any) (json.RawMessage, error) {
	encoded, err := json.Marshal(value)
	return jsonString.ReplaceAllFunc(encoded, func(quoted []byte) []byte {
		var text string
		_ = json.Unmarshal(quoted, &text) // It was just encoded.
		quoted, _ = json.Marshal(secret.Mask(text))
		return quoted
	}), err
}
