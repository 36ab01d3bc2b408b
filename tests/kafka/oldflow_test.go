package kafka

import (
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/testsupport/testport"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// A featureHider relays Kafka's connections to a broker, and removes the features from its ApiVersions responses. Clients then use
// transactions as they did before KIP-890.
type featureHider struct {
	additions atomic.Int64 // how many AddPartitionsToTxn requests it has relayed
}

func (h *featureHider) serve(t *testing.T, addr, brokerAddr string) {
	listener, err := net.Listen("tcp", addr)
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go h.relay(client, brokerAddr)
		}
	}()
}

// relay returns when either side closes its connection.
func (h *featureHider) relay(client net.Conn, brokerAddr string) {
	defer client.Close()
	broker, err := net.Dial("tcp", brokerAddr)
	if err != nil {
		return
	}
	defer broker.Close()
	var asked atomic.Int64 // the correlation id of the latest ApiVersions request
	asked.Store(-1)
	go func() {
		defer client.Close()
		copyFrames(client, broker, func(response []byte) []byte {
			const headerBytes, latestVersion = 4, 4
			versions := kmsg.ApiVersionsResponse{Version: latestVersion}
			if int64(binary.BigEndian.Uint32(response)) != asked.Load() || versions.ReadFrom(response[headerBytes:]) != nil || versions.ErrorCode != 0 {
				return response
			}
			versions.SupportedFeatures, versions.FinalizedFeatures = nil, nil
			return versions.AppendTo(response[:headerBytes:headerBytes])
		})
	}()
	copyFrames(broker, client, func(request []byte) []byte {
		switch kmsg.Key(binary.BigEndian.Uint16(request)) {
		case kmsg.ApiVersions:
			asked.Store(int64(binary.BigEndian.Uint32(request[4:]))) // after the key and the version
		case kmsg.AddPartitionsToTxn:
			h.additions.Add(1)
		}
		return request
	})
}

// copyFrames copies requests or responses as change returns them, until either side fails.
func copyFrames(to io.Writer, from io.Reader, change func([]byte) []byte) {
	for {
		var size uint32
		if binary.Read(from, binary.BigEndian, &size) != nil {
			return
		}
		frame := make([]byte, size)
		if _, err := io.ReadFull(from, frame); err != nil {
			return
		}
		frame = change(frame)
		if _, err := to.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)); err != nil {
			return
		}
	}
}

// inTheOldFlow runs a test on three brokers, whose one address is a featureHider's.
func inTheOldFlow(t *testing.T, test func(c cluster, server string)) {
	front, hider := testport.Reserve(t), new(featureHider)
	c := startCluster(t, 3, "--kafka-advertise", front)
	hider.serve(t, front, c.addr())
	test(c, front)
	if hider.additions.Load() == 0 {
		t.Fatal("no client added a partition to its transaction")
	}
}

// TestFranzGoSuite runs the same test with KIP-890.
func TestFranzGoTransactionsInTheOldFlow(t *testing.T) {
	testtool.Make(t, franzGoProgram)
	inTheOldFlow(t, func(c cluster, server string) { runFranzGoAt(t, server, len(c), allPass([]string{"TestTxnEtl"})) })
}
