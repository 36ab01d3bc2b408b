package tests

import (
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

// checkKafka checks that Kafka's clients wait for level 2, and that the log says so.
func (u *upgrade) checkKafka(n *node, level feature.Level) {
	u.t.Helper()
	conn, err := net.Dial("tcp", n.Addr)
	check(u.t, err)
	defer conn.Close()
	check(u.t, conn.SetDeadline(time.Now().Add(testbroker.Patience)))
	_, err = conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, new(kmsg.MetadataRequest), 1))
	check(u.t, err)
	_, err = io.ReadFull(conn, make([]byte, 4))
	equal(u.t, fmt.Sprint("broker ", n.id, " refused Kafka's client"), err != nil, level == feature.Release1)
	if level == feature.Release1 {
		n.Await(&n.Stderr, `Kafka's protocol needs feature level 2, and the cluster is at level 1; (upgrade|start) broker`)
	}
}
