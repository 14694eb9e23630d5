package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
)

// addressOff switches a listener off.
const addressOff = "off"

// addressFlag is the address of one listener.
type addressFlag struct{ name, address string }

func addAddressFlag(command *cobra.Command, name, address, usage string) *addressFlag {
	f := &addressFlag{name, address}
	command.Flags().Var(f, name, usage+", or off")
	return f
}

func (f *addressFlag) Set(text string) error {
	f.address = cmp.Or(text, addressOff)
	if f.address == addressOff {
		return nil
	}
	if _, port, err := net.SplitHostPort(text); err == nil {
		if _, err := strconv.ParseUint(port, 10, 16); err == nil {
			return nil
		}
	}
	return errors.New("want HOST:PORT, such as 127.0.0.1:4317, or off")
}

func (f *addressFlag) String() string { return f.address }
func (*addressFlag) Type() string     { return "ADDR" }

// listen returns nil for a listener that is off.
func (f *addressFlag) listen() (net.Listener, error) {
	if f.address == addressOff {
		return nil, nil
	}
	listener, err := net.Listen("tcp", f.address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is in use, perhaps by a Collector, Jaeger or another steplens; stop that, or give another address with --%s",
			f.address, f.name)
	}
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", f.name, err)
	}
	return listener, nil
}

// beyondLoopback reports whether other machines could reach the address. It is false for one that cannot be listened on.
func (f *addressFlag) beyondLoopback() bool {
	address, err := net.ResolveTCPAddr("tcp", f.address)
	return f.address != addressOff && err == nil && !address.IP.IsLoopback()
}
