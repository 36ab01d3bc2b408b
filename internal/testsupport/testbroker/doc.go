// Package testbroker starts brokers for this module's tests. Users' own tests have clients/go/arustest.
//
//	                 in this process            as the built binary
//	one broker       Start(t, config)           StartDaemon(t, flags...)
//	a cluster        StartCluster(t, n, config) StartDaemonCluster(t, n, flags...)
//
// Each has a New form that starts nothing, so that a test can change the result's fields first. A broker keeps its data
// and its addresses from one Start to the next, and ends with its test. Methods that return no error fail the test
// instead, so call them from the test's goroutine.
//
// The package imports server. So a test of server, or of a package that server imports, must be in an external test
// package (one whose name ends in _test) to use it.
package testbroker

import "time"

// Patience bounds every wait. Only a failing test uses it up.
const Patience = 2 * time.Minute
