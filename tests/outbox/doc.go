// Package outbox tests the relay in examples/go/outbox, with a real PostgreSQL. `make test-outbox` runs it.
package outbox
