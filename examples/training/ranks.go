package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// This file stands in for torchrun and NCCL.

// launch runs this program as n ranks, and stops them all if one fails.
func launch(ctx context.Context, n int) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	server := rpc.NewServer()
	if err := server.Register(&Hub{size: n}); err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go server.ServeConn(conn)
		}
	}()

	job := "training-" + rand.Text()[:6]
	group, ctx := errgroup.WithContext(ctx)
	for rank := range n {
		cmd := exec.CommandContext(ctx, self, append(os.Args[1:], "-ranks=1", "-hub="+listener.Addr().String())...)
		cmd.Env = append(os.Environ(), "TORCHELASTIC_RUN_ID="+job,
			fmt.Sprint("RANK=", rank), fmt.Sprint("LOCAL_RANK=", rank), fmt.Sprint("WORLD_SIZE=", n))
		cmd.Stdout = os.Stdout
		cmd.Stderr = os.Stderr
		// Leave the rank time to send its last spans.
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		cmd.WaitDelay = 10 * time.Second
		group.Go(cmd.Run)
	}
	return group.Wait()
}

// Hub averages one number from each rank.
type Hub struct {
	size  int
	mu    sync.Mutex
	round *round
}

type round struct {
	sum     float64
	arrived int
	done    chan struct{}
}

// Mean returns once all ranks have called it.
func (h *Hub) Mean(value float64, mean *float64) error {
	h.mu.Lock()
	if h.round == nil {
		h.round = &round{done: make(chan struct{})}
	}
	r := h.round
	r.sum += value
	r.arrived++
	if r.arrived == h.size {
		h.round = nil
		close(r.done)
	}
	h.mu.Unlock()
	<-r.done
	*mean = r.sum / float64(h.size)
	return nil
}

// peers are the other ranks. A rank on its own has no hub.
type peers struct {
	hub *rpc.Client
}

func join(addr string) (p peers, err error) {
	if addr != "" {
		p.hub, err = rpc.Dial("tcp", addr)
	}
	return p, err
}

func (p peers) mean(ctx context.Context, value float64) (float64, error) {
	if p.hub == nil {
		return value, nil
	}
	var mean float64
	select {
	case call := <-p.hub.Go("Hub.Mean", value, &mean, nil).Done:
		return mean, call.Error
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (p peers) close() {
	if p.hub != nil {
		p.hub.Close()
	}
}
