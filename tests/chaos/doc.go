// Package chaos tests the broker's promises under faults. README.md says how to run it.
package chaos
