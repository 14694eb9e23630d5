package clickhouse

import (
	"context"
	"fmt"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/record"
)

// Two servers may insert the same span at the same moment, so no writer can
// count it. Counting all records for each snapshot would cost too much. So a
// writer only changes the stamp of each period that it adds to. A reader counts
// the periods whose tally was made for another stamp, and saves the new tallies.

// period is a stream's records whose times, divided by periodNanos, give its number.
type period struct {
	stream
	number int64
}

type periodColumns struct {
	signals   proto.ColUInt8
	processes proto.ColUInt64
	numbers   proto.ColInt64
}

func (c *periodColumns) add(p period) {
	c.signals = append(c.signals, uint8(p.signal))
	c.processes = append(c.processes, uint64(p.process))
	c.numbers = append(c.numbers, p.number)
}

func (c *periodColumns) at(row int) period {
	return period{stream{record.Signal(c.signals[row]), record.ProcessID(c.processes[row])}, c.numbers[row]}
}

func (c *periodColumns) input() proto.Input {
	return proto.Input{{Name: "signal", Data: c.signals}, {Name: "process", Data: c.processes}, {Name: "period", Data: c.numbers}}
}

func (c *periodColumns) results() []proto.ColResult {
	return []proto.ColResult{&c.signals, &c.processes, &c.numbers}
}

// activityColumns are the fields of a record.Activity, in its order.
type activityColumns [4]proto.ColInt64

func (c *activityColumns) add(a record.Activity) {
	for i, n := range [...]int64{a.Count, a.Untimed, a.First, a.Last} {
		c[i] = append(c[i], n)
	}
}

func (c *activityColumns) at(row int) record.Activity {
	return record.Activity{Count: c[0][row], Untimed: c[1][row], First: c[2][row], Last: c[3][row]}
}

func (c *activityColumns) results() []proto.ColResult {
	return []proto.ColResult{&c[0], &c[1], &c[2], &c[3]}
}

// catalog has the number and the time range of each stream's records.
type catalog struct {
	activity map[stream]record.Activity
	// arrived is when each stream was last added to, and lastArrived when any was.
	arrived     map[stream]int64
	lastArrived int64
}

func (c *catalog) add(s stream, more record.Activity) {
	sum := c.activity[s]
	sum.Add(more)
	c.activity[s] = sum
}

func (s *Store) readCatalog(ctx context.Context, l *layout) (*catalog, error) {
	var (
		keys     periodColumns
		activity activityColumns
		arrived  proto.ColInt64
	)
	numbers := new(proto.ColInt64).Array()
	stamps := new(proto.ColUInt64).Array()
	changes := new(proto.ColInt64).Array()
	var unsettled []period
	c := &catalog{activity: map[stream]record.Activity{}, arrived: map[stream]int64{}}
	untallied := map[period]uint64{}
	const query = `WITH tally.stamp = stamp AS holds
		SELECT signal, process, toInt64(max(arrived)), groupArrayIf(period, NOT holds), groupArrayIf(toUInt64(stamp), NOT holds),
			groupArrayIf(toInt64(arrived), NOT holds),
			sumIf(tally.records, holds), sumIf(tally.untimed, holds), minIf(tally.first, holds AND tally.first != 0), maxIf(tally.last, holds)
		FROM periods FINAL GROUP BY signal, process`
	results := append([]proto.ColResult{&keys.signals, &keys.processes, &arrived, numbers, stamps, changes}, activity.results()...)
	err := s.conn.Each(ctx, ch.Query{Body: query}, results, func(row int) {
		of := stream{record.Signal(keys.signals[row]), record.ProcessID(keys.processes[row])}
		c.activity[of] = activity.at(row)
		c.arrived[of] = arrived[row]
		c.lastArrived = max(c.lastArrived, arrived[row])
		rowStamps, rowChanges := stamps.Row(row), changes.Row(row)
		for i, number := range numbers.Row(row) {
			untallied[period{of, number}] = rowStamps[i]
			if l.replicated() && time.Since(time.Unix(0, rowChanges[i])) < replicaLag {
				unsettled = append(unsettled, period{of, number})
			}
		}
	})
	if err != nil || len(untallied) == 0 {
		return c, err
	}
	tallies, err := s.count(ctx, untallied, c.lastArrived)
	if err != nil {
		return nil, err
	}
	for p, tally := range tallies {
		c.add(p.stream, tally)
	}
	for _, p := range unsettled {
		delete(untallied, p)
	}
	// A user who may only read counts again next time.
	_ = s.saveTallies(ctx, l, untallied, tallies)
	return c, nil
}

// replicaLag is how far behind a replica may be and still be read, by ClickHouse's default.
// It may have a period's stamp before its records, so until then a tally is not saved.
const replicaLag = 5 * time.Minute

// count reads the records of some periods and sums them up. A period without records is not in the result.
func (s *Store) count(ctx context.Context, periods map[period]uint64, lastArrived int64) (map[period]record.Activity, error) {
	var (
		sent, keys periodColumns
		activity   activityColumns
	)
	for p := range periods {
		sent.add(p)
	}
	query := ch.Query{
		Body: fmt.Sprintf(`SELECT signal, process, intDiv(time, %d) AS period, toInt64(count()), toInt64(countIf(NOT timed)),
				minIf(if(signal = %d, start_unix_nano, time), timed), maxIf(time, timed)
			FROM records FINAL WHERE (signal, process, period) GLOBAL IN (SELECT * FROM sent) AND arrived <= %d GROUP BY signal, process, period`,
			periodNanos, record.Traces, lastArrived),
		ExternalTables: []ch.ExternalTable{{Name: "sent", Data: sent.input()}},
	}
	tallies := make(map[period]record.Activity, len(periods))
	err := s.conn.Each(ctx, query, append(keys.results(), activity.results()...), func(row int) { tallies[keys.at(row)] = activity.at(row) })
	return tallies, err
}

func (s *Store) saveTallies(ctx context.Context, l *layout, stamps map[period]uint64, tallies map[period]record.Activity) error {
	var (
		keys     periodColumns
		of       proto.ColUInt64
		activity activityColumns
	)
	for p, stamp := range stamps {
		keys.add(p)
		of = append(of, stamp)
		activity.add(tallies[p])
	}
	sent := append(keys.input(), proto.Input{
		{Name: "counted", Data: of},
		{Name: "records", Data: activity[0]}, {Name: "untimed", Data: activity[1]},
		{Name: "first", Data: activity[2]}, {Name: "last", Data: activity[3]},
	}...)
	return s.insertSelect(ctx, "periods (signal, process, period, tally)",
		"signal, process, period, (toUnixTimestamp64Nano(now64(9)), counted, records, untimed, first, last)", sent, l.inserting())
}
