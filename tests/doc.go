// Package tests checks the built binary from outside, as its users meet it:
// through the command line, stock stubs and curl.
package tests
