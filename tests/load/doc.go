// Package load measures a broker under load from the Go and Java clients, over loopback
// and with fsync on. The broker has a process of its own, so that its
// allocations and its heap are counted apart from the client's.
package load
