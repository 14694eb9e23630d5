package search

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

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
	// Series counts the combinations of process and attributes, and NotFinite the values that no chart can show.
	Series    int `json:"series"`
	NotFinite int `json:"not_finite,omitempty"`
	// Times are Unix seconds. Each line has a value for each, or null.
	Times []float64 `json:"times"`
	// Lines has each of a few series. Of more, it has the highest, the mean and the lowest.
	Lines []Line `json:"lines"`

	columns []column
	// few has the columns of each series, until there are too many.
	few []series
	// longest is the most points in one series.
	longest int
}

// Line is a line of a chart.
type Line struct {
	Name   string     `json:"name"`
	Values []*float64 `json:"values"`
	// Whose names the series that gave each of the highest or lowest values.
	Whose []string `json:"whose,omitempty"`
}

type series struct {
	name    string
	columns []column
}

// column sums up the values in one slice of time.
type column struct {
	count           int
	sum, seconds    float64
	low, high       float64
	lowest, highest string
}

func (c *column) add(other column) {
	if other.count == 0 {
		return
	}
	if c.count == 0 || other.low < c.low {
		c.low, c.lowest = other.low, other.lowest
	}
	if c.count == 0 || other.high > c.high {
		c.high, c.highest = other.high, other.highest
	}
	c.count, c.sum = c.count+other.count, c.sum+other.sum
	c.seconds += (other.seconds - c.seconds) * float64(other.count) / float64(c.count)
}

// maxLines is as many as can be told apart by colour.
const maxLines = 8

// headlines are in the order in which a trainer reads them. The SDK's own metrics come after all others.
var headlines = []*regexp.Regexp{
	regexp.MustCompile(`(^|[._/])loss$`), regexp.MustCompile(`learning.?rate|(^|[._/])lr$`), regexp.MustCompile(`grad.*norm`),
	regexp.MustCompile(`throughput|tokens.?per|flops|mfu`), regexp.MustCompile(`loss|reward`),
}

// headlineWords spare most names the patterns, none of which matches without one of them.
var headlineWords = []string{"loss", "lr", "learning", "norm", "throughput", "token", "flops", "mfu", "reward"}

// precedence takes a name in lower case.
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

// Metrics returns a page of charts, which all span the same time.
func (s Scope) Metrics(ctx context.Context, q MetricQuery) (*Metrics, error) {
	processes, senders := s.senders(record.Metrics, nil)
	query, orders := record.Query{Signal: record.Metrics, Processes: processes, Columns: record.Names}, map[string]int{}
	note := record.NewMemo(func(name string) bool {
		if lower := strings.ToLower(name); strings.Contains(lower, strings.ToLower(q.Text)) {
			orders[name] = precedence(lower)
		}
		return true
	})
	err := s.Source.Scan(ctx, query, func(b *record.Block) error {
		for i := range b.Len() {
			note.At(&b.Name, i)
		}
		return ctx.Err()
	})
	byOrder := make([][]string, len(headlines)+2)
	for name, order := range orders {
		byOrder[order] = append(byOrder[order], name)
	}
	var names []string
	for _, some := range byOrder {
		slices.Sort(some)
		names = append(names, some...)
	}
	page := &Metrics{Total: len(names), Metrics: []*Metric{}}
	if names = names[min(q.Offset, len(names)):min(q.Offset+q.Limit, len(names))]; err != nil || len(names) == 0 {
		return page, err
	}

	c := &charter{senders: senders, metrics: map[string]*Metric{}, columns: max(q.Width/2, 1), points: map[seriesKey]*pointList{}, shapes: map[string]*shape{}}
	for _, from := range senders {
		c.life.Add(from.Activity[record.Metrics])
	}
	for _, name := range names {
		c.metrics[name] = &Metric{Name: clip(name), columns: make([]column, c.columns)}
		page.Metrics = append(page.Metrics, c.metrics[name])
	}
	query.Columns = record.AllColumns
	if err := s.Source.Scan(ctx, query, c.visit); err != nil {
		return nil, fmt.Errorf("read metrics: %w", err)
	}
	c.flush()
	for _, m := range page.Metrics {
		m.finish()
	}
	return page, nil
}

// charter holds the points of one process at a time, which must be put in order before they can be subtracted.
type charter struct {
	senders map[record.ProcessID]sender
	metrics map[string]*Metric
	life    record.Activity
	columns int

	process record.ProcessID
	points  map[seriesKey]*pointList
	shapes  map[string]*shape
}

type seriesKey struct {
	metric       *Metric
	keys, values string
}

type pointList struct {
	name   string
	shape  *shape
	points []point
}

func (c *charter) visit(b *record.Block) (err error) {
	if b.Process != c.process {
		c.flush()
		c.process = b.Process
	}
	for i := range b.Len() {
		m := c.metrics[b.Name.At(i)]
		if m == nil || !record.Timed(b.End[i], b.End[i]) {
			continue
		}
		key := seriesKey{m, b.Keys.At(i), string(b.Values.At(i))}
		list := c.points[key]
		if list == nil {
			envelope := b.Envelope.At(i)
			if c.shapes[envelope] == nil {
				if c.shapes[envelope], err = shapeOf(b, i); err != nil {
					return err
				}
			}
			list = &pointList{name: seriesName(c.senders[b.Process], b, i), shape: c.shapes[envelope]}
			c.points[key] = list
		}
		if p, ok := list.shape.read(b, i); ok {
			list.points = append(list.points, p)
		}
	}
	return nil
}

func seriesName(from sender, b *record.Block, i int) string {
	parts := []string{cmp.Or(from.Instance, from.Host, from.Service)}
	if from.Rank != unknown.Int {
		parts[0] = fmt.Sprintf("rank %d", from.Rank)
	}
	for _, a := range attributesOf(b.Attributes(i)) {
		parts = append(parts, a.Key+"="+a.Value)
	}
	const longest = 120
	name := []rune(strings.TrimSpace(strings.Join(parts, " ")))
	return string(name[:min(len(name), longest)])
}

func (c *charter) flush() {
	for key, list := range c.points {
		m, own := key.metric, series{name: list.name}
		m.longest = max(m.longest, len(list.points))
		m.Unit, m.Description, m.Shown = list.shape.unit, list.shape.description, list.shape.shown
		if m.Series++; m.Series <= maxLines {
			own.columns = make([]column, c.columns)
			m.few = append(m.few, own)
		}
		for at, value := range list.shape.values(list.points) {
			if math.IsNaN(value) || math.IsInf(value, 0) {
				m.NotFinite++
				continue
			}
			n := (at - c.life.First) / ((c.life.Last-c.life.First)/int64(c.columns) + 1)
			one := column{1, value, float64(at) / 1e9, value, value, own.name, own.name}
			if m.columns[n].add(one); own.columns != nil {
				own.columns[n].add(one)
			}
		}
	}
	clear(c.points)
}

func (m *Metric) finish() {
	slices.SortFunc(m.few, func(a, b series) int {
		return cmp.Or(cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name))
	})
	m.Times, m.Lines = []float64{}, []Line{{Name: "highest"}, {Name: "mean"}, {Name: "lowest"}}
	if m.Series <= maxLines {
		m.Lines = make([]Line, len(m.few))
	} else {
		// Processes export at different moments. In a column shorter than their period, only some would be compared.
		var wider []column
		for part := range slices.Chunk(m.columns, (len(m.columns)+m.longest)/max(m.longest, 1)) {
			wider = append(wider, column{})
			for _, c := range part {
				wider[len(wider)-1].add(c)
			}
		}
		m.columns = wider
	}
	for n, all := range m.columns {
		if all.count == 0 {
			continue
		}
		mean := all.sum / float64(all.count)
		if math.IsInf(mean, 0) {
			mean = all.high
		}
		if m.Times = append(m.Times, math.Round(all.seconds*1e3)/1e3); m.Series > maxLines {
			for i, value := range []float64{all.high, mean, all.low} {
				m.Lines[i].Values = append(m.Lines[i].Values, &value)
			}
			m.Lines[0].Whose, m.Lines[2].Whose = append(m.Lines[0].Whose, all.highest), append(m.Lines[2].Whose, all.lowest)
			continue
		}
		for i, s := range m.few {
			// The value furthest from the mean keeps a spike in sight.
			var value *float64
			if own := s.columns[n]; own.count > 0 && own.high-mean >= mean-own.low {
				value = &own.high
			} else if own.count > 0 {
				value = &own.low
			}
			m.Lines[i] = Line{Name: s.name, Values: append(m.Lines[i].Values, value)}
		}
	}
}
