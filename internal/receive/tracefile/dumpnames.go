package tracefile

// A dump's rank, and which dumps belong together, can be told only from the names of their files. A name may also hold the
// number of a host, a job or a day. So the rank is found by comparing the names that differ only in their numbers.

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/steplens/steplens/internal/support/unknown"
)

var (
	fileEndings = regexp.MustCompile(`(\.(json|pkl|pickle|bin|gz|zst))+$`)
	numbers     = regexp.MustCompile(`\d+`)
	beforeRank  = regexp.MustCompile(`(?i)rank[_-]?$`)
	beforeLocal = regexp.MustCompile(`(?i)(local|node|group)[_-]?rank[_-]?$`)

	errNoRank     = errors.New("it does not say whose it is; end its name with its rank in the job, as PyTorch does")
	errLocalRanks = errors.New("another dump of that moment has the same number; end each name with the rank in the whole job, as PyTorch does")
)

// dumpName is a file's path, without its endings.
type dumpName struct {
	folder, base string
	// numbers has those in the folder's own name, and then the inBase numbers in base.
	numbers []int
	inBase  int
	// labelled is the index of the last number that follows the word "rank", or -1.
	labelled int
}

func nameOfDump(path string) dumpName {
	folder, base := filepath.Split(fileEndings.ReplaceAllString(unpackedPath(path), ""))
	n := dumpName{folder: folder, base: base, inBase: len(numbers.FindAllString(base, -1)), labelled: -1}
	text := filepath.Base(folder) + "/" + base
	for i, at := range numbers.FindAllStringIndex(text, -1) {
		number, err := strconv.Atoi(text[at[0]:at[1]])
		if err != nil {
			number = unknown.Int
		}
		n.numbers = append(n.numbers, number)
		if beforeRank.MatchString(text[:at[0]]) && !beforeLocal.MatchString(text[:at[0]]) {
			n.labelled = i
		}
	}
	return n
}

// pattern is the same for paths that differ only in their numbers.
func (n dumpName) pattern() string { return numbers.ReplaceAllString(n.folder+n.base, "0") }

func groupDumps(all []*dumpFile, key func(*dumpFile) string) (groups [][]*dumpFile) {
	at := map[string]int{}
	for _, d := range all {
		if _, known := at[key(d)]; !known {
			at[key(d)] = len(groups)
			groups = append(groups, nil)
		}
		groups[at[key(d)]] = append(groups[at[key(d)]], d)
	}
	return groups
}

// sortDumps gives each dump a rank or an error, and divides the usable ones into series, one for each training job.
func sortDumps(all []*dumpFile) (series [][]*dumpFile) {
	isFaulty := func(d *dumpFile) bool { return d.err != nil }
	for _, alike := range groupDumps(slices.DeleteFunc(slices.Clone(all), isFaulty), func(d *dumpFile) string { return d.name.pattern() }) {
		column := rankColumn(alike)
		for _, d := range alike {
			d.rank = d.soleRank
			switch {
			case d.rank != unknown.Int:
			case column >= 0:
				d.rank = d.name.numbers[column]
			default:
				d.err = errNoRank
			}
		}
		alike = slices.DeleteFunc(alike, isFaulty)
		if haveLocalRanks(alike) {
			for _, d := range alike {
				d.err = errLocalRanks
			}
			continue
		}
		// Where a rank comes twice, the other numbers are those of jobs: the folder's, or else the name's too.
		for _, folder := range splitIfRepeated(alike, func(d *dumpFile) string { return d.name.folder }) {
			series = append(series, splitIfRepeated(folder, func(d *dumpFile) string {
				return fmt.Sprint(d.name.numbers[:max(column, 0)], d.name.numbers[column+1:])
			})...)
		}
	}
	return series
}

// rankColumn returns which of the names' numbers is the rank, or -1.
func rankColumn(alike []*dumpFile) int {
	name := alike[0].name
	best, bestDistinct, bestLargest := -1, 0, 0
	for column := range slices.Backward(name.numbers) {
		distinct, largest, possible := map[int]bool{}, 0, true
		for _, d := range alike {
			number := d.name.numbers[column]
			distinct[number] = true
			largest = max(largest, number)
			possible = possible && d.mayBeOf[column]
		}
		switch {
		case !possible:
		case column == name.labelled:
			return column
		case column < len(name.numbers)-name.inBase && len(distinct) == 1: // One folder's number is no rank.
		case len(distinct) > bestDistinct, len(distinct) == bestDistinct && bestDistinct > 1 && largest < bestLargest:
			best = column
			bestDistinct = len(distinct)
			bestLargest = largest
		}
	}
	return best
}

// isSameDump reports whether two files of one rank hold one dump, as a pickle and its JSON do.
// Dumps without a time are the same only if their paths differ in nothing but the ending.
func (d *dumpFile) isSameDump(other *dumpFile) bool {
	sameName := d.name.folder == other.name.folder && d.name.base == other.name.base
	return time.Duration(d.lastCall-other.lastCall).Abs() <= time.Microsecond && (d.lastCall != 0 || sameName)
}

// repeats returns two different dumps of one rank, if there are any.
func repeats(dumps []*dumpFile) (first, second *dumpFile) {
	byRank := map[int]*dumpFile{}
	for _, d := range dumps {
		if other := byRank[d.rank]; other != nil && !d.isSameDump(other) {
			return other, d
		}
		byRank[d.rank] = d
	}
	return nil, nil
}

func splitIfRepeated(dumps []*dumpFile, key func(*dumpFile) string) [][]*dumpFile {
	if first, _ := repeats(dumps); first == nil && len(dumps) > 0 {
		return [][]*dumpFile{dumps}
	}
	return groupDumps(dumps, key)
}

// haveLocalRanks reports whether the dumps are those of one job, and are numbered anew on each node.
func haveLocalRanks(dumps []*dumpFile) bool {
	first, second := repeats(dumps)
	if first == nil || first.lastCall == 0 || time.Duration(first.lastCall-second.lastCall).Abs() > time.Minute {
		return false
	}
	highest := slices.MaxFunc(dumps, func(a, b *dumpFile) int { return cmp.Compare(a.rank, b.rank) }).rank
	return len(dumps) <= first.worldSize && 2*(highest+1) <= first.worldSize
}
