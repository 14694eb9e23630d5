// Command steplens receives the telemetry of training, RL and serving jobs,
// and says where the time went.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/steplens/steplens/internal/cli"
)

func main() {
	endings := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // Under nohup, it stays ignored.
		endings = append(endings, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), endings...)
	status := cli.Main(ctx, os.Args[1:], cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr})
	stop()
	os.Exit(status)
}
