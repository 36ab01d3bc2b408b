// Package version reports the version of this build. It calls no other package of this module.
package version

import "runtime/debug"

const module = "github.com/arusmq/arus"

// String returns the version of Arus that the Go tool recorded in this binary, whether Arus is the main module or a
// dependency. It returns "devel" if none was recorded.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "devel"
}
