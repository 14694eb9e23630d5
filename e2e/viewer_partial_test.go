package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit"
)

func TestViewerSaysThatAReportIsNarrowed(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	// This run has a straggler from step 20 on.
	capture := captureFolder("train-slow-compute")
	for flags, want := range map[string]string{
		"--steps 0-19":           "steps 0-19",
		"--steps 20-":            "steps from 20 on",
		"--steps latest":         "the latest step",
		"--until +5s":            "what began up to 20",
		"--since +5s --steps 25": "step 25, and what began from 20",
		"--steps all":            "",
	} {
		read(t, b, flags, func(r reader) {
			path := filepath.Join(r.TempDir(), "report.html")
			args := append([]string{"report", capture}, strings.Fields(flags)...)
			// The terminal wraps its lines.
			terminal := strings.Join(strings.Fields(string(testkit.Run(r.T, append(args, "--html", path)...))), " ")
			r.open("file://" + path)
			for form, text := range map[string]string{
				"the heading": r.textOf(".title"),
				"the text":    terminal,
				"Markdown":    string(testkit.Run(r.T, append(args, "--markdown")...)),
				"JSON":        string(testkit.Run(r.T, append(args, "--json")...)),
			} {
				if says := strings.Contains(text, "covers only "+want); says != (want != "") {
					r.Errorf("%s says that the report is narrowed: %t\n%.400s", form, says, text)
				}
			}
			if want != "" {
				r.wantNoText("main", "Over the whole run")
			}
			if flags == "--steps 0-19" {
				r.wantText(".verdict", "No findings in steps 0-19")
			}
		})
	}
}

func TestViewerShowsWhatIsNotKnown(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	data := filepath.Join(t.TempDir(), "my data")
	server := testkit.ServeData(t, data)

	read(t, b, "the welcome page's commands use this server's data", func(r reader) {
		r.open(server.UI)
		r.wantText("code", fmt.Sprintf("steplens import --data '%s' PATH", data))
		r.wantText("pre", fmt.Sprintf("steplens serve --data '%s' OUTPUT", data))
	})

	read(t, b, "a job that is starting is not told to write a dialect", func(r reader) {
		now := time.Since(recordtest.Epoch)
		for run, at := range map[string]time.Duration{"starting": now - time.Minute, "foreign": 0, "exited": now - time.Minute} {
			resource := recordtest.Attributes{"steplens.run.id": run}
			sendTo(r.T, server, recordtest.Spans(resource, recordtest.Span{Trace: 1, ID: 1, Name: "fetch weights", Start: at, End: at + time.Second}))
			if run == "exited" {
				sendTo(r.T, server, recordtest.Logs(resource, recordtest.Event{Name: "steplens.process.exit", At: at + time.Second}))
			}
			r.open(server.UI + "/#/findings?run=" + run)
			if run == "starting" {
				r.wantText("main", "may still be starting")
				r.wantNoText("main", "--dialect")
			} else {
				r.wantText("main", "--dialect")
			}
		}
	})

	read(t, b, "a run that could not be judged does not look healthy", func(r reader) {
		sendTo(r.T, server, slices.Concat(plainJob{run: "healthy"}.steps(0, 60), plainJob{run: "brief"}.steps(0, 2))...)
		r.open(server.UI)
		row := func(run string) string { return fmt.Sprintf(".runs tr:has(a[href$=%s])", run) }
		r.wantText(row("healthy"), "No findings")
		for _, run := range []string{"brief", "foreign", "starting"} {
			r.wantText(row(run), "Not judged")
		}
		for _, page := range []string{"findings?run=brief", "compare?before=brief&after=brief"} {
			r.goTo(page)
			r.wantText("main", "Not judged")
			r.wantNoText("main", "No findings")
		}
	})

	read(t, b, "steps that never arrived are a gap in every picture", func(r reader) {
		job := plainJob{run: "gappy", extra: slowRankTwo}
		sendTo(r.T, server, slices.Concat(job.steps(0, 20), job.steps(40, 60), plainJob{run: "whole", extra: slowRankTwo}.steps(0, 60))...)
		sendTo(r.T, server, plainRollouts("gappy-rl", 1, 5, 8), plainRollouts("gappy-rl", 11, 15, 8), plainRollouts("whole-rl", 1, 15, 8))
		for step := range 60 {
			for _, run := range []string{"gappy", "whole"} {
				if run == "whole" || step < 20 || step >= 40 {
					resource := recordtest.Attributes{"steplens.run.id": run, "dl.rank": 0}
					sendTo(r.T, server, recordtest.Gauge(resource, "loss", time.Duration(step)*time.Second, 3-float64(step)/100))
				}
			}
		}
		// This says of each picture whether its middle has the strong colours of data. The top, which may have a finding's mark, is left out.
		const hasDataInTheMiddle = `[...new Set([...document.querySelectorAll(%q)].map((canvas) => {
			const {data} = canvas.getContext("2d").getImageData(canvas.width / 2, 20, 60, canvas.height - 45);
			for (let i = 0; i < data.length; i += 4) {
				const [red, green, blue, alpha] = data.slice(i, i + 4);
				if (alpha > 150 && Math.max(red, green, blue) - Math.min(red, green, blue) > 80) return true;
			}
			return false;
		}))]`
		for page, pictures := range map[string][]string{
			"training?run=%s":    {"[data-picture=heatmap]", "[data-picture=steps]", "[data-picture=signals]", "[data-picture=progress]"},
			"rollouts?run=%s-rl": {"[data-picture=rollout-steps] .halves > :first-child"},
			"metrics?run=%s":     {"[aria-label=loss]"},
		} {
			for _, run := range []string{"gappy", "whole"} {
				r.goTo(fmt.Sprintf(page, run))
				for _, picture := range pictures {
					if got := r.text(fmt.Sprintf(hasDataInTheMiddle, picture+" canvas")); got != fmt.Sprint(run == "whole") {
						r.Errorf("%s of the %s run has data in its middle: %s", picture, run, got)
					}
				}
			}
		}
	})
}
