package search

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/unknown"
)

// MetricQuery chooses a page of metrics.
type MetricQuery struct {
	// Text is sought in the names, in any letter case.
	Text          string
	Offset, Limit int
	// Width is the pixels of one chart.
	Width int
}

// Metrics is one page of metrics. Those that a trainer looks at first come first.
type Metrics struct {
	Total   int       `json:"total"`
	Metrics []*Metric `json:"metrics"`
}

// Metric is a chart of one metric.
type Metric struct {
	Name        string `json:"name"`
	Unit        string `json:"unit,omitempty"`
	Description string `json:"description,omitempty"`
	// Shown is "value", "rate" for a counter's growth in a second, or "mean" of what a histogram gained.
	Shown string `json:"shown"`
	// Series counts the combinations of process and attributes other than the step,
	// and NotFinite the values that no chart can show.
	Series    int `json:"series"`
	NotFinite int `json:"not_finite,omitempty"`
	// Times are Unix seconds. Each line has a value for each, or null.
	Times []float64 `json:"times"`
	// Steps has a step for each of Times, if the points are labelled with their steps. The chart is then drawn by step,
	// since an SDK gives one time to all the points that it exports together.
	Steps []int64 `json:"steps,omitempty"`
	// Lines has each of a few series. Of more, it has the highest, the mean and the lowest.
	Lines []Line `json:"lines"`
}

// Line is a line of a chart.
type Line struct {
	Name   string     `json:"name"`
	Values []*float64 `json:"values"`
	// Whose names the series that gave each of the highest or lowest values.
	Whose []string `json:"whose,omitempty"`
}

// headlines are in the order in which a trainer reads them. The SDK's own metrics come after all others.
var headlines = []*regexp.Regexp{
	regexp.MustCompile(`(^|[._/])loss$`), regexp.MustCompile(`learning.?rate|(^|[._/])lr$`), regexp.MustCompile(`grad.*norm`),
	regexp.MustCompile(`throughput|tokens.?per|flops|mfu`), regexp.MustCompile(`loss|reward`),
}

// No pattern matches a name without one of headlineWords, which are much quicker to look for.
var headlineWords = []string{"loss", "lr", "learning", "norm", "throughput", "token", "flops", "mfu", "reward"}

// precedence is lower for a metric that is shown earlier. It takes a name in lower case.
func precedence(name string) int {
	if slices.ContainsFunc(headlineWords, func(word string) bool { return strings.Contains(name, word) }) {
		if at := slices.IndexFunc(headlines, func(pattern *regexp.Regexp) bool { return pattern.MatchString(name) }); at >= 0 {
			return at
		}
	}
	if strings.HasPrefix(name, "otel.") {
		return len(headlines) + 1
	}
	return len(headlines)
}

// Metrics returns a page of charts. Those that are drawn by time all span the same time.
func (s Scope) Metrics(ctx context.Context, q MetricQuery) (*Metrics, error) {
	processes, senders := s.senders(record.Metrics, nil)
	query := record.Query{Signal: record.Metrics, Processes: processes}
	names, err := s.metricNames(ctx, query, q.Text)
	if err != nil {
		return nil, err
	}
	page := &Metrics{Total: len(names), Metrics: []*Metric{}}
	names = names[min(q.Offset, len(names)):min(q.Offset+q.Limit, len(names))]
	if len(names) == 0 {
		return page, nil
	}

	r := newPointReader(senders, s.Dialect, names, max(q.Width/2, 1))
	query.Columns = record.Names | record.Attributes | record.Times
	if err := s.Source.Scan(ctx, query, r.findSteps); err != nil {
		return nil, fmt.Errorf("read metrics: %w", err)
	}
	query.Columns = record.AllColumns
	if err := s.Source.Scan(ctx, query, r.visit); err != nil {
		return nil, fmt.Errorf("read metrics: %w", err)
	}
	r.flush()
	for _, name := range names {
		page.Metrics = append(page.Metrics, r.charts[name].finish())
	}
	return page, nil
}

// metricNames lists the names that have a text in them, in the order in which they are shown.
func (s Scope) metricNames(ctx context.Context, query record.Query, text string) ([]string, error) {
	precedences := map[string]int{}
	note := record.NewMemo(func(name string) bool {
		if lower := strings.ToLower(name); strings.Contains(lower, strings.ToLower(text)) {
			precedences[name] = precedence(lower)
		}
		return true
	})
	query.Columns = record.Names
	err := s.Source.Scan(ctx, query, func(b *record.Block) error {
		for i := range b.Len() {
			note.At(&b.Name, i)
		}
		return ctx.Err()
	})
	// There may be a million names, so the map is not consulted for each comparison.
	groups := make([][]string, len(headlines)+2)
	for name, precedence := range precedences {
		groups[precedence] = append(groups[precedence], name)
	}
	for _, group := range groups {
		slices.Sort(group)
	}
	return slices.Concat(groups...), err
}

// stepKeys are what training loops commonly call the step, besides the dialect's names for it.
var stepKeys = []string{"step", "global_step", "train.step", "train_step", "training.step", "iter"}

// pointReader adds points to charts. It holds those of one process at a time,
// since they must be put in order before they can be subtracted.
type pointReader struct {
	senders map[record.ProcessID]sender
	charts  map[string]*chart
	// stepKeys are the attributes that may hold a point's step, and steps picks it.
	stepKeys []string
	steps    *record.Picker

	process record.ProcessID
	points  map[pointListKey]*pointList
	// shapes are by envelope.
	shapes map[string]*shape
}

type pointListKey struct {
	chart        *chart
	keys, values string
}

// pointList is the points of one process and metric that have the same attributes.
type pointList struct {
	// series names the series that they are part of. In a chart by step, a series has a list for each step.
	series string
	step   int64
	shape  *shape
	points []point
}

func newPointReader(senders map[record.ProcessID]sender, d *dialect.Dialect, names []string, columns int) *pointReader {
	r := &pointReader{
		senders: senders, charts: map[string]*chart{}, stepKeys: slices.Concat(d.Training.StepNumber, stepKeys),
		points: map[pointListKey]*pointList{}, shapes: map[string]*shape{},
	}
	r.steps = record.NewPicker(r.stepKeys)
	var life record.Activity
	for _, from := range senders {
		life.Add(from.Activity[record.Metrics])
	}
	for _, name := range names {
		r.charts[name] = newChart(name, life, columns)
	}
	return r
}

// stepOf returns the step in a point's attributes, or unknown.Int.
func (r *pointReader) stepOf(b *record.Block, i int) int64 {
	if step, ok := r.steps.Pick(b, i)[0].Int(); ok && step >= 0 && step <= math.MaxInt32 {
		return step
	}
	return unknown.Int
}

// findSteps tells each chart which steps its points have. It must see every block before visit sees any.
func (r *pointReader) findSteps(b *record.Block) error {
	for i := range b.Len() {
		if c := r.charts[b.Name.At(i)]; c != nil {
			c.noteStep(r.stepOf(b, i), record.Activity{Count: 1, First: b.End[i], Last: b.End[i]})
		}
	}
	return nil
}

func (r *pointReader) visit(b *record.Block) error {
	if b.Process != r.process {
		r.flush()
		r.process = b.Process
	}
	for i := range b.Len() {
		c := r.charts[b.Name.At(i)]
		if c == nil || !record.Timed(b.End[i], b.End[i]) {
			continue
		}
		key := pointListKey{c, b.Keys.At(i), string(b.Values.At(i))}
		list := r.points[key]
		if list == nil {
			shape, err := r.shapeOf(b, i)
			if err != nil {
				return err
			}
			list = &pointList{series: r.seriesName(b, i, c.isByStep()), step: r.stepOf(b, i), shape: shape}
			r.points[key] = list
		}
		if p, ok := list.shape.read(b, i); ok {
			list.points = append(list.points, p)
		}
	}
	return nil
}

func (r *pointReader) shapeOf(b *record.Block, i int) (s *shape, err error) {
	envelope := b.Envelope.At(i)
	if r.shapes[envelope] == nil {
		r.shapes[envelope], err = shapeOf(b, i)
	}
	return r.shapes[envelope], err
}

func (r *pointReader) seriesName(b *record.Block, i int, byStep bool) string {
	from := r.senders[b.Process]
	parts := []string{cmp.Or(from.Instance, from.Host, from.Service)}
	if from.Rank != unknown.Int {
		parts[0] = fmt.Sprintf("rank %d", from.Rank)
	}
	for _, a := range attributesOf(b.Attributes(i)) {
		if !byStep || !slices.Contains(r.stepKeys, a.Key) {
			parts = append(parts, a.Key+"="+a.Value)
		}
	}
	if byStep && r.stepOf(b, i) == unknown.Int {
		parts = append(parts, "(no step)")
	}
	return strings.TrimSpace(strings.Join(parts, " "))
}

// flush adds the points of the current process to their charts.
func (r *pointReader) flush() {
	type seriesKey struct {
		chart *chart
		name  string
	}
	bySeries := map[seriesKey][]*pointList{}
	for key, list := range r.points {
		if key.chart.isByStep() {
			series := seriesKey{key.chart, list.series}
			bySeries[series] = append(bySeries[series], list)
		} else {
			key.chart.addSeries(list)
		}
	}
	for series, lists := range bySeries {
		series.chart.addSeries(lists...)
	}
	clear(r.points)
}
