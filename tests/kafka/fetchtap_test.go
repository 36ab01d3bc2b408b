package kafka

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A fetchTap relays Kafka's connections to a broker, and notes the offsets that they fetch from. That shows a consumer's
// position whether or not its library reports one.
type fetchTap struct {
	mu      sync.Mutex
	fetches map[string]map[int64]int // how many, by topic and offset
}

func startFetchTap(t *testing.T, addr, brokerAddr string) *fetchTap {
	listener, err := net.Listen("tcp", addr)
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	tap := &fetchTap{fetches: map[string]map[int64]int{}}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go tap.relay(client, brokerAddr)
		}
	}()
	return tap
}

// relay returns when either side closes its connection.
func (tap *fetchTap) relay(client net.Conn, brokerAddr string) {
	defer client.Close()
	broker, err := net.Dial("tcp", brokerAddr)
	if err != nil {
		return
	}
	defer broker.Close()
	go func() {
		_, _ = io.Copy(client, broker) // The client reports a connection that fails.
		client.Close()
	}()
	requests := io.TeeReader(client, broker)
	for {
		var size uint32
		if binary.Read(requests, binary.BigEndian, &size) != nil {
			return
		}
		request := make([]byte, size)
		if _, err := io.ReadFull(requests, request); err != nil {
			return
		}
		tap.note(request)
	}
}

func (tap *fetchTap) note(request []byte) {
	header := kbin.Reader{Src: request}
	if kmsg.Key(header.Int16()) != kmsg.Fetch {
		return
	}
	fetch := kmsg.FetchRequest{Version: header.Int16()}
	header.Int32()          // the correlation id
	header.NullableString() // the client id
	if fetch.IsFlexible() {
		kmsg.SkipTags(&header)
	}
	if fetch.ReadFrom(header.Src) != nil {
		return
	}
	tap.mu.Lock()
	defer tap.mu.Unlock()
	for _, topic := range fetch.Topics {
		if tap.fetches[topic.Topic] == nil {
			tap.fetches[topic.Topic] = map[int64]int{}
		}
		for _, partition := range topic.Partitions {
			tap.fetches[topic.Topic][partition.FetchOffset]++
		}
	}
}

// fetchesFrom counts the fetches of a topic that began at an offset or after it.
func (tap *fetchTap) fetchesFrom(topic string, offset int64) (count int) {
	tap.mu.Lock()
	defer tap.mu.Unlock()
	for from, fetches := range tap.fetches[topic] {
		if from >= offset {
			count += fetches
		}
	}
	return count
}
