// Package arus is the Go client of the Arus message broker.
//
// A [Client] knows where the brokers are. From it come a [Producer], which
// stores records; a [Consumer], which processes them as a member of a group; a
// [Reader], which reads them with no group; a [Table], which holds a compacted
// topic as a map; and an [Admin], which manages topics, groups and dead letters.
//
// Constructors and admin calls fail at once if no broker has ever answered. Running producers, consumers, readers and
// tables reconnect by themselves. Package arustest starts a real broker inside a test.
//
// The package talks to brokers only through the public API. Of this module it imports only gen and small packages under
// internal, and none of the broker.
package arus
