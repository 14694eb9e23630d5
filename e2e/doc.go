// Package e2e tests the built steplens as its users meet it: on captured
// telemetry, with live jobs, and under signals and load.
package e2e
