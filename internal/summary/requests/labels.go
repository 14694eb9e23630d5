package requests

import (
	"net"
	"sync"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/words"
)

// labeller numbers distinct values. It is safe for concurrent use; readers keep a cache in front of it.
type labeller[T comparable] struct {
	mu     sync.Mutex
	labels map[T]Label
	values []T
}

// newLabeller gives the zero value the label zero.
func newLabeller[T comparable]() *labeller[T] {
	var zero T
	return &labeller[T]{labels: map[T]Label{zero: 0}, values: []T{zero}}
}

func (l *labeller[T]) label(value T) Label {
	l.mu.Lock()
	defer l.mu.Unlock()
	label, ok := l.labels[value]
	if !ok {
		label = Label(len(l.values))
		if label == Overflow {
			return Overflow
		}
		l.labels[value] = label
		l.values = append(l.values, value)
	}
	return label
}

// list returns the values by label. If the list is full, rest is added as the value of Overflow.
func (l *labeller[T]) list(rest T) []T {
	if len(l.values) == int(Overflow) {
		return append(l.values, rest)
	}
	return l.values
}

// replicaKey tells replicas apart. One with no name has its process instead.
type replicaKey struct {
	name, port, service string
	process             record.ProcessID
}

type labels struct {
	replicas                 *labeller[replicaKey]
	models, finishes, errors *labeller[string]
}

func newLabels() *labels {
	return &labels{newLabeller[replicaKey](), newLabeller[string](), newLabeller[string](), newLabeller[string]()}
}

// replicaList names the replicas. An address gets its port only if it has several.
func replicaList(keys []replicaKey) []Replica {
	uses := map[string]int{}
	for _, key := range keys {
		uses[key.name]++
	}
	replicas := make([]Replica, len(keys))
	for i, key := range keys {
		replicas[i] = Replica{Name: key.name, Service: key.service}
		if key.port != "" {
			replicas[i].Addresses = []string{net.JoinHostPort(key.name, key.port)}
		}
		if key.port != "" && uses[key.name] > 1 {
			replicas[i].Name = net.JoinHostPort(key.name, key.port)
		}
	}
	return replicas
}

// maxTextBytes cuts a name or a message, which may hold a whole stack, to a few lines of a terminal.
const maxTextBytes = 200

func cut(text string) string { return words.Cut(text, maxTextBytes) }

// textCache remembers the labels of one reader's texts, so that looking one up allocates nothing.
type textCache struct {
	compute func(string) Label
	known   map[string]Label
	last    []byte
	label   Label
}

func newTextCache(compute func(string) Label) *textCache {
	return &textCache{compute: compute, known: map[string]Label{}}
}

// of returns the label of a text, and zero for an empty one.
func (c *textCache) of(text []byte) Label {
	if string(text) == string(c.last) {
		return c.label
	}
	if len(text) == 0 {
		return 0
	}
	label, ok := c.known[string(text)]
	if !ok {
		label = c.compute(string(text))
		if len(c.known) < int(Overflow) && len(text) <= maxTextBytes {
			c.known[string(text)] = label
		}
	}
	c.last = append(c.last[:0], text...)
	c.label = label
	return label
}
