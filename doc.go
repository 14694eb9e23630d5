// Package steplens instruments Go programs in a training, RL or serving stack
// with OpenTelemetry spans and metrics that the steplens server understands.
//
// It imports the OpenTelemetry API only, so a library can use it without
// choosing an SDK for its host. A program turns it on with
// [github.com/steplens/steplens/telemetry.Setup], or installs a global provider
// of its own and calls [SetGroups].
//
// Each span belongs to a [Group]. While its group is off, a span costs one
// atomic load and no allocation, so calls need no guard:
//
//	err := steplens.Do(ctx, steplens.Step, "step", train, steplens.Int(steplens.DLIteration, i))
//
// The packages rollout and serving add spans for RL rollouts and for inference
// requests. Everything here is safe for concurrent use.
package steplens
