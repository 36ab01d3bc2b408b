// Package differential sends the same requests, wrong ones included, to Kafka and to Arus, and compares the answers.
//
// A script is a series of requests. It runs on each broker, once for each version that both have.
// Every difference between the answers must be in the table in expected_test.go, and every entry there must match some difference.
package differential
