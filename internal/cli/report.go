package cli

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/report/terminal"
	"github.com/steplens/steplens/internal/runs"
)

func (a *app) reportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "report [flags] [RUN | PATH...]",
		Short: "Say where a run's time went",
		Long: `Say where a run's time went: the verdict, then the evidence, then the figures.

With no argument, report on the stored run that was active last. With files or
folders, report on every run in them; that needs no server and stores nothing.`,
	}
	data := addDataFlags(command)
	command.ValidArgsFunction = completeRuns(data, cobra.ShellCompDirectiveDefault)
	filter := addFilterFlags(command)
	var options report.Options
	command.Flags().Var(&options.Objectives, "slo", "count the requests that meet these limits, such as ttft=500ms,tpot=50ms,e2e=10s")
	failOn := addFailOnFlag(command)
	form := addFormFlags(command)
	htmlPath := command.Flags().String("html", "", "also write the findings and their pictures to `FILE`, a page that needs no server")
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		if err := cmp.Or(filter.check(), form.check()); err != nil {
			return err
		}
		if *htmlPath == "" && command.Flags().Changed("html") {
			return misusef("--html is empty; give a file")
		}
		selected, err := a.selectRuns(ctx, data, args)
		if err != nil {
			return err
		}
		defer selected.close()
		collectEagerly()
		// A stored run may still be arriving. Files say nothing of the present.
		if selected.scratch == nil {
			options.Now = time.Now()
		}
		options.Dialect = data.dialect
		reports := make([]*report.Run, len(selected.runs))
		for i, run := range selected.runs {
			options.Filter = filter.of(run)
			reports[i], err = a.buildReport(ctx, selected, run, options)
			if err != nil {
				return err
			}
		}
		if *htmlPath != "" {
			if err := a.writeHTML(ctx, *htmlPath, reports, selected, data.dialect); err != nil {
				return err
			}
		}
		var value any = runList[*report.Run]{reports}
		var page []byte
		if form.every {
			sole, err := soleReport(reports, strings.Join(args, " "))
			if err != nil {
				return err
			}
			at := slices.Index(reports, sole)
			value = sole
			reports = reports[at : at+1]
			selected.runs = selected.runs[at : at+1]
			page, err = pageOf(ctx, reports, selected, data.dialect)
			if err != nil {
				return err
			}
		}
		if len(reports) == 0 && !form.json {
			a.notef("The files hold no spans, metrics or logs.")
		}
		err = a.printIn(form, value, string(page), func(w io.Writer, style terminal.Style) error { return terminal.Report(w, reports, style) })
		return cmp.Or(err, failOn.check(reports))
	}
	return command
}

func (a *app) buildReport(ctx context.Context, selected *selection, run *runs.Run, options report.Options) (*report.Run, error) {
	defer a.progress.goOnTo("making the report")()
	return report.Build(ctx, selected.source, run, options)
}
