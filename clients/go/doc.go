// Package arus is the Go client of the Arus message broker.
//
// A [Client] knows where the brokers are. From it come a [Producer], which
// stores records; a [Consumer], which processes them as a member of a group; a
// [Reader], which reads them with no group; and an [Admin], which manages
// topics, groups and dead letters.
//
// Constructors and admin calls fail at once if no broker has ever answered.
// What is running reconnects by itself. Package arustest starts a real broker
// inside a test.
package arus
