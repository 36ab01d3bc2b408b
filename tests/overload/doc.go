// Package overload floods the built binary under a cap on its memory, and has benchmarks of how
// its time and memory grow with its work. They read /proc, so they are for Linux.
//
// The race detector would multiply the broker's memory, and slow the flood to less than the
// broker can take. So these build only without it, and `make test` gives them a run of their own.
package overload
