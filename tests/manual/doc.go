// Package manual checks that what the Markdown files point to exists: their links, and the
// source files and tests that they name. It builds nothing and starts no broker.
// The pages' commands are run by ../docs_test.go.
package manual
