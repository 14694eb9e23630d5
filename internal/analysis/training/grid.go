package training

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// grid lines the ranks up step by step. Its rows are the steps that most ranks
// finished, without warm-up, and each in its last attempt only.
type grid struct {
	numbers []int64
	stages  []*stage
	// length is each row's seconds, step their median and total their sum.
	length      []float64
	step, total float64
	// charged is the time of each row that findings have explained.
	charged []float64
	// guessedStages says that stages were told apart by their spans, not by their resources.
	guessedStages bool
	// waits are the columns in which some stage waits. It is nil in a slice.
	waits map[columnKey]bool

	// elapsed has the seconds before each row, and after the last. Only differences mean anything.
	elapsed []float64
	// floor is the least cost that is reported, and short says that the run is judged as a whole.
	floor float64
	short bool
	// superseded says that the job went on after the last row, with another number of ranks or stages.
	superseded bool
	// regroupings are the rows at which the job resumed with other ranks, or on other hosts.
	regroupings []int
	stretches   []*grid
	// stalls are those that no finding has explained yet.
	stalls []stall

	// A slice is a grid of some of another grid's rows. Source is that other grid, and offset the slice's first row in the run.
	// Follows and precedes say that the source has rows before the slice, and after it.
	source            *grid
	offset            int
	follows, precedes bool
}

// stage is ranks that do the same work, and can be compared.
type stage struct {
	number  int
	members []*member
	// phases are the columns that are work, and waits those in which ranks wait for each other. A name is in both if only its
	// last occurrence in a step is a wait.
	phases, waits []*phase
	// work is the sum of the phases, with the repairs made so far. Slowest is each row's largest work before any repair.
	work    matrix
	slowest []float64
	// source is set in a slice.
	source *stage
}

// member is one rank of a stage.
type member struct {
	rank  int
	host  string
	place steps.Place
	stage *stage
	index int
	lives []life
	// slow marks the rows in which the rank is under suspicion, and is nil if there are none.
	slow []bool
	// faintLead is the rank's lead in those rows if it is so small that the suspicion may be dropped, and otherwise zero.
	faintLead float64
	// repaired says that some of its times were replaced by its peers', so that its stack samples do not match them.
	repaired bool
	// source is set in a slice.
	source *member
}

// life is one start of a rank: its worker, with the grid's row for each of the worker's steps, or -1.
type life struct {
	*steps.Worker
	// rows may be shared with other lives, and count is how many of them are not -1.
	rows  []int32
	count int
	// offset is added to its step numbers.
	offset int64
	// extent is its first and last row, and current says that no later attempt has any.
	extent  rowRange
	current bool
}

// phase is the self time of a span name, for each member of a stage and each row.
type phase struct {
	steps.Column
	// seconds may point into the table: see matrix.own.
	seconds matrix
	// scale is over 1 if the name's last occurrence in a step is a wait, which hides the work in that occurrence. It turns the
	// work of the earlier occurrences into that of all.
	scale float64
	// hooked says that the hook timed all else, so that a step's own time is the job's code.
	hooked bool
	// owned marks the members that ownOnce has copied.
	owned []bool
}

type columnKey struct {
	name    string
	earlier bool
}

// minRows is the fewest rows in which a lead can be told from noise.
const minRows = 3

// newGrid lines up some attempts. It returns nil if they have no rows.
func newGrid(attempts []keptAttempt) *grid {
	g := &grid{}
	members := g.lineUp(attempts)
	if len(g.numbers) == 0 || len(members) == 0 {
		return nil
	}
	g.formStages(members)
	interrupted := g.measureRows(members)
	if !(g.step > 0) {
		return nil
	}
	g.floor = costFloor * min(g.total, g.stretchLength())
	g.short = g.total <= g.stretchLength() && len(g.regroupings) == 0
	columns := make([][]*phase, len(g.stages))
	waits := map[columnKey]bool{}
	g.waits = waits
	for i, s := range g.stages {
		columns[i] = g.fill(s, len(members), interrupted)
		g.findWaits(s, columns[i], waits)
	}
	for i, s := range g.stages {
		s.divide(columns[i], waits)
		s.sumWork(len(g.numbers))
		s.slowest = s.work.largest()
	}
	return g
}

func (s *stage) sumWork(rows int) {
	s.work = newMatrix(len(s.members), rows)
	for _, p := range s.phases {
		s.work.add(p.seconds)
	}
}

// lineUp makes rows of some attempts' steps, and returns the ranks that have enough of them.
func (g *grid) lineUp(attempts []keptAttempt) []*member {
	for _, attempt := range attempts {
		g.numbers = append(g.numbers, attempt.numbers...)
	}
	slices.Sort(g.numbers)
	rowAttempt := make([]int32, len(g.numbers))
	for a := 1; a < len(attempts); a++ {
		for _, number := range attempts[a].numbers {
			row, _ := slices.BinarySearch(g.numbers, number)
			rowAttempt[row] = int32(a)
		}
	}
	for row := range rowAttempt {
		if a, before := rowAttempt[row], rowAttempt[max(row-1, 0)]; a != before && !samePeers(attempts[before].workers, attempts[a].workers) {
			g.regroupings = append(g.regroupings, row)
		}
	}

	byRank := map[int]*member{}
	for a, attempt := range attempts {
		for _, alike := range attempt.inStep {
			l := g.rowsOf(alike[0], attempt.offset, func(row int) bool { return int(rowAttempt[row]) == a })
			l.current = l.count > 0 && a == int(rowAttempt[len(rowAttempt)-1])
			for i := 0; l.count > 0 && i < len(alike); i++ {
				l.Worker = alike[i]
				if byRank[l.Rank] == nil {
					byRank[l.Rank] = &member{rank: l.Rank}
				}
				m := byRank[l.Rank]
				m.host = l.Host
				m.place = l.Place
				m.lives = append(m.lives, l)
			}
		}
	}
	var members []*member
	for _, rank := range slices.Sorted(maps.Keys(byRank)) {
		// This also keeps the grid within four times the size of its data.
		if 4*byRank[rank].rows() >= len(g.numbers) {
			members = append(members, byRank[rank])
		}
	}
	return members
}

// samePeers reports whether two attempts had the same ranks on the same hosts.
func samePeers(a, b []*steps.Worker) bool {
	return slices.EqualFunc(a, b, func(a, b *steps.Worker) bool { return a.Rank == b.Rank && a.Host == b.Host })
}

// groupBySteps groups neighbours that ran the same steps, as nearly all do, so that those are looked up once.
func groupBySteps(workers []*steps.Worker) (groups [][]*steps.Worker) {
	same := func(a, b steps.Step) bool { return a.Number == b.Number && a.WarmUp == b.WarmUp }
	from := 0
	for i := range workers {
		if i+1 == len(workers) || !slices.EqualFunc(workers[from].Steps, workers[i+1].Steps, same) {
			groups = append(groups, workers[from:i+1])
			from = i + 1
		}
	}
	return groups
}

// rowsOf finds a worker's steps among the rows that are its attempt's.
func (g *grid) rowsOf(w *steps.Worker, offset int64, ofAttempt func(row int) bool) life {
	l := life{Worker: w, offset: offset, rows: make([]int32, len(w.Steps))}
	row := 0
	for i, step := range w.Steps {
		number := step.Number + offset
		if row >= len(g.numbers) || g.numbers[row] != number {
			row, _ = slices.BinarySearch(g.numbers, number)
		}
		l.rows[i] = -1
		if row < len(g.numbers) && g.numbers[row] == number && ofAttempt(row) && !step.WarmUp {
			if l.count == 0 {
				l.extent.first = row
			}
			l.rows[i] = int32(row)
			l.extent.last = row
			row++
			l.count++
		}
	}
	return l
}

// formStages groups ranks by their pipeline stage. Where that is not given, ranks whose exchange spans have different names are
// put in different stages.
func (g *grid) formStages(members []*member) {
	guesses := map[string]int{}
	byNumber := map[int]*stage{}
	for _, m := range members {
		number := m.place.Stage
		if number == unknown.Int {
			var exchanges []string
			for _, c := range m.lives[0].Columns {
				if c.Role == dialect.RoleExchange && !c.Earlier {
					exchanges = append(exchanges, c.Name)
				}
			}
			slices.Sort(exchanges)
			key := strings.Join(exchanges, "\n")
			if _, ok := guesses[key]; !ok {
				guesses[key] = len(guesses)
			}
			number = guesses[key]
		}
		if byNumber[number] == nil {
			byNumber[number] = &stage{number: number}
			g.stages = append(g.stages, byNumber[number])
		}
		s := byNumber[number]
		m.stage, m.index = s, len(s.members)
		s.members = append(s.members, m)
	}
	g.guessedStages = len(guesses) > 1
	slices.SortFunc(g.stages, func(a, b *stage) int { return cmp.Compare(a.number, b.number) })
}

// measureRows takes each row's length, and says which rows had a save or an evaluation on any rank.
func (g *grid) measureRows(members []*member) (interrupted []bool) {
	interrupted = make([]bool, len(g.numbers))
	lengths := newMatrix(len(members), len(g.numbers))
	for i, m := range members {
		m.markMissing(lengths[i])
		for _, l := range m.lives {
			for at, row := range l.rows {
				if row >= 0 {
					lengths[i][row] = l.Steps[at].Seconds
					interrupted[row] = interrupted[row] || l.Steps[at].Interrupted
				}
			}
		}
	}
	g.length = lengths.medians()
	g.charged = make([]float64, len(g.numbers))
	g.elapsed = make([]float64, len(g.length)+1)
	for row, seconds := range g.length {
		g.elapsed[row+1] = g.elapsed[row] + seconds
	}
	g.total = g.seconds(g.allRows())
	g.step = median(g.length)
	return interrupted
}

func (g *grid) members() (all []*member) {
	for _, s := range g.stages {
		all = append(all, s.members...)
	}
	return all
}

// compared returns the stages whose ranks can be compared.
func (g *grid) compared() []*stage {
	return slices.DeleteFunc(slices.Clone(g.stages), func(s *stage) bool { return !g.compares(s) })
}

// compares reports whether a stage's ranks can be compared. That takes a wait: without one, the ranks are either not in step, or
// their waits are hidden within their work.
func (g *grid) compares(s *stage) bool {
	return len(g.numbers) >= minRows && len(s.members) >= 2 && len(s.waits) > 0 && len(s.phases) > 0
}

// stepsOf returns the numbers of a first and a last row.
func (g *grid) stepsOf(first, last int) *runs.Steps {
	return &runs.Steps{g.numbers[first], g.numbers[last]}
}

// someSteps writes how many of a range of rows are meant: "steps 20-59", "18 of steps 7-57".
func (g *grid) someSteps(count int, rows rowRange) string {
	all := words.Steps(g.numbers[rows.first], g.numbers[rows.last])
	if count >= rows.count() {
		return all
	}
	return words.Number(count) + " of " + all
}

// ranksOf lists the members' ranks in ascending order, and their host if they share one.
func ranksOf(members []*member) (ranks []int, host string) {
	host = members[0].host
	for _, m := range members {
		ranks = append(ranks, m.rank)
		if m.host != host {
			host = ""
		}
	}
	slices.Sort(ranks)
	return ranks, host
}

// title is how a sentence refers to a phase.
func (p *phase) title() string {
	switch {
	case p.hooked && (p.Name == steps.Untraced || p.Role == dialect.RoleStep):
		return "the job's own code"
	case p.Name == steps.Untraced:
		return "the untraced time between steps"
	case p.Role == dialect.RoleStep || p.HoldsPasses:
		return "the untraced part of " + p.Name
	}
	return p.Name
}
