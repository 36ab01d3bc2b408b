// Package leftout is a notice, and has no code.
//
// `go test ./...` hides all that a passing package prints, but it lists the path of every package. So this one's path says
// which tests that command leaves out. internal/testsupport/testtool has the rule.
package leftout
