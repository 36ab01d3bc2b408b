//go:build !linux

package testbroker

import "os/exec"

// DieWithTest does nothing, because only Linux can tie a process to its parent.
func DieWithTest(*exec.Cmd) {}
