package main

import (
	"context"
	"errors"
)

// compare sends one load to the receiver that only decodes, to steplens and to some others, and prints the ratios.
func (b *bench) compare(ctx context.Context, job string, l load, others ...contender) (failures error) {
	printHead(job, l)
	var decoding, own result
	for i, c := range append([]contender{b.decodeOnly(), b.embedded()}, others...) {
		results, err := b.measure(ctx, job, c, l)
		failures = errors.Join(failures, err)
		if results == nil {
			continue
		}
		switch i {
		case 0:
			decoding = results[0]
		case 1:
			own = results[0]
			printRatios("  steplens / decoding only", own, decoding)
		default:
			printRatios("  "+c.name+" / steplens", results[0], own)
		}
	}
	return failures
}

func (b *bench) peers(ctx context.Context) error {
	var peers []contender
	if b.victoriaTracesPath != "" {
		peers = append(peers, b.victoriaTraces())
	}
	if b.jaegerPath != "" {
		peers = append(peers, b.jaeger())
	}
	return b.compare(ctx, "peers", newLoad(b.peerSpans, b.ranks), peers...)
}

// growth measures a store at a tenth of the spans and at all of them, in one pass.
func (b *bench) growth(ctx context.Context, job string, c contender, connections int) (all result, err error) {
	l, tenth := newLoad(b.spans, b.ranks), newLoad(b.spans/10, b.ranks)
	l.connections, tenth.connections = connections, connections
	l.longest = b.longest
	printHead(job, l)
	// Decoding keeps nothing, so a tenth shows its cost.
	decoding, decodingErr := b.measure(ctx, job, b.decodeOnly(), tenth)
	results, err := b.measure(ctx, job, c, l, tenth.steps)
	if results == nil {
		return result{}, errors.Join(decodingErr, err)
	}
	printRatios("  all / a tenth", results[1], results[0])
	if decoding != nil {
		printRatios("  all / decoding only", results[1], decoding[0])
	}
	return results[1], errors.Join(decodingErr, err)
}

func (b *bench) embeddedGrowth(ctx context.Context) (err error) {
	b.grown, err = b.growth(ctx, "growth", b.embedded(), usualConnections)
	return err
}

func (b *bench) clickHouseGrowth(ctx context.Context) error {
	if b.clickHousePath == "" {
		return errors.New("there is no ClickHouse; run 'make clickhouse', or give -clickhouse")
	}
	// Each request waits for an insert that it shares with others, so more must be in flight, as a job's ranks would be.
	all, err := b.growth(ctx, "clickhouse", b.onClickHouse(), 16*usualConnections)
	if b.grown.spans > 0 && all.spans > 0 {
		printRatios("  all / the embedded store", all, b.grown)
	}
	return err
}

// manyRanks gives each rank a connection of its own, on which it sends five steps at a time.
func (b *bench) manyRanks(ctx context.Context) error {
	const steps = 30
	l := newLoad(steps*spansPerStep*b.maxRanks, b.maxRanks)
	l.batch, l.connections, l.inFlight = 5*spansPerStep, l.ranks, b.inFlight
	return b.compare(ctx, "ranks", l)
}

func (b *bench) overGRPC(ctx context.Context) error {
	// More would only take longer.
	l := newLoad(min(b.spans, 5_000_000), b.ranks)
	l.overGRPC = true
	return b.compare(ctx, "grpc", l)
}
