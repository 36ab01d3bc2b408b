// Package integration tests the Go client through its exported API, against real brokers and scripted ones.
//
// These tests are not beside the client because `go mod tidy` loads the tests of every package that a program imports.
// They import the broker, so each user of the client would download Pebble, Raft and the rest of its modules.
package integration
