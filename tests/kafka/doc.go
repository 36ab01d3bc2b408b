// Package kafka runs Kafka's clients, tools and test suites, unchanged, against the built binary. README.md describes the
// tests.
package kafka
