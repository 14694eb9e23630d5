package record

// Need says what a reduction uses of the records that it scans, so that a store
// with an engine of its own can drop the rest there. A source may ignore any of
// it, so the reduction must reach the same result from more. In return it takes
// the processes in any order, and the same one more than once.
type Need struct {
	// Only chooses the records, and Except leaves some of those out.
	Only, Except Choice
	// Kin, unless it is empty, changes what Only means: it chooses among the
	// spans and log records of these processes, and what is needed is their traces.
	Kin []ProcessID

	// Keys are the attributes that are read.
	Keys []string
	// Of a span's Detail only the kind and the status code are read, unless
	// the status is an error or the span has one of these Events.
	Events []string
}

// Choice takes the records that meet any of its conditions. The zero value takes none.
type Choice struct {
	// Names are patterns in which * stands for any text.
	Names []string
	Marks []Mark
	// Processes have all their records taken.
	Processes []ProcessID
}

// Mark is met by a record that has one of some attributes.
type Mark struct {
	Keys []string
	// Texts, unless it is empty, lists the strings that the attribute may hold.
	Texts []string
	// Parentless asks that the record have no parent, too.
	Parentless bool
}
