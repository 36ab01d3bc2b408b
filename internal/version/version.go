// Package version reports the version of this build. It calls no other package of this module.
package version

import "runtime/debug"

const module = "github.com/arusmq/arus"

// String returns the version that the Go tool recorded for Arus, be it the
// program or embedded in another, or "devel" if it recorded none.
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
