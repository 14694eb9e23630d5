// Package steplens instruments Go programs in a training, RL or serving stack
// with OpenTelemetry spans and metrics that the steplens server understands.
//
// It imports the OpenTelemetry API only, so a library can use it without
// choosing an SDK for its host. A program turns it on with
// [github.com/steplens/steplens/telemetry.Setup], or installs a global provider
// of its own and calls [SetGroups]. The packages rollout and serving add spans
// for RL rollouts and for inference requests. Everything here is safe for
// concurrent use.
//
// # Spans
//
// [Do] and [Wrap] run a function in a span, and [Start] begins one. Each span
// belongs to a [Group]. While its group is off, a span costs one atomic load and
// no allocation, so calls need no guard:
//
//	err := steplens.Do(ctx, steplens.Step, "step", train, steplens.Int(steplens.DLIteration, i))
//
// Reports know these names: step, with [DLIteration]; within it data_load,
// forward, backward and optimizer; outside it checkpoint and evaluate. A wait
// for other ranks has all_reduce, all_gather, reduce_scatter or collective in
// its name. Prompts and secrets in attributes are hidden; see [Redact].
//
// # Context across processes
//
// Each carrier holds W3C traceparent, tracestate and baggage, and works in a
// process that exports nothing. What cannot be read leaves the context as it was.
//
//   - A message or a task's arguments: [InjectMap] and [ExtractMap].
//   - HTTP headers: [InjectHeader] and [ExtractHeader], or [Transport] and [Handler].
//   - A child's environment, with the run's id: [InjectEnv] and [ExtractEnv].
//   - Bytes, as nemo-lens sends them: [MarshalContext] and [UnmarshalContext].
//   - A broadcast to all ranks: [BroadcastContext].
//
// # Metrics
//
// [TrainingMetrics], [RLMetrics], [GymMetrics] and [InferenceMetrics] hold an
// [Instrument] for each metric of nemo-lens:
//
//	steplens.RLMetrics.RewardMean.Record(ctx, 0.4)
package steplens
