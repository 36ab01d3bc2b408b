// Command go produces or consumes with sarama or kafka-go. tests/kafka/README.md has the arguments.
//
// It is a module of its own, so that Arus does not depend on either library.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

type record struct{ key, value string }

// A client is one of the libraries.
type client interface {
	produce(server, topic, codec string, records []record) error
	// consume prints a group's next count records, and commits them.
	consume(server, topic, group string, count int) error
}

var clients = map[string]client{"sarama": saramaClient{}, "kafka-go": kafkaGoClient{}}

var errUsage = errors.New("usage: sarama|kafka-go produce SERVER TOPIC CODEC, sarama transact SERVER TOPIC SOURCE, " +
	"or sarama|kafka-go consume SERVER TOPIC GROUP COUNT")

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	if len(args) < 5 || clients[args[0]] == nil {
		return errUsage
	}
	c, action, server, topic := clients[args[0]], args[1], args[2], args[3]
	switch {
	case action == "produce":
		records, err := readRecords()
		if err != nil {
			return err
		}
		return c.produce(server, topic, args[4], records)
	case action == "transact" && args[0] == "sarama":
		records, err := readRecords()
		if err != nil {
			return err
		}
		return saramaTransact(server, topic, args[4], records)
	case action == "consume" && len(args) == 6:
		count, err := strconv.Atoi(args[5])
		if err != nil {
			return err
		}
		return c.consume(server, topic, args[4], count)
	}
	return errUsage
}

func readRecords() (records []record, err error) {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		key, value, _ := strings.Cut(lines.Text(), "=")
		records = append(records, record{key, value})
	}
	return records, lines.Err()
}

func printRecord(key, value []byte) { fmt.Printf("%s=%s\n", key, value) }
