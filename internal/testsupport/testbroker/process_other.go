//go:build !linux

package testbroker

import "os/exec"

// dieWithTest does nothing, because only Linux can tie a process to its parent.
func dieWithTest(*exec.Cmd) {}
