// Package testhook lets this module's tests reach what package server does not export. It holds only hooks, whose types
// come from vfs and wall.
package testhook

import (
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/internal/wall"
)

// Simulate gives a *server.Config a disk and a clock in place of the machine's.
// Package server sets it.
var Simulate func(config any, disk vfs.FS, clock wall.Clock)
