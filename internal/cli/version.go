package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/steplens/steplens/internal/store/local"
)

// release is set by `make package`. Other builds have the version that Go gave the module.
var release string

func version() string {
	name := release
	if build, ok := debug.ReadBuildInfo(); ok && name == "" {
		name = build.Main.Version
	}
	return fmt.Sprintf("%s (data format %d, %s, %s/%s)", name, local.Format, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
