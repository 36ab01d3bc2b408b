package server

import (
	"net"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup/coordinator"
)

// The tests that start brokers are in package server_test, because testbroker imports this package.
// These are the unexported parts that they use.

const StreamBufferBytes = streamBufferBytes

func (s *Server) Node() *cluster.Node              { return s.node }
func (s *Server) Groups() *coordinator.Coordinator { return s.groups }

func (c Config) Advertised(listening *net.TCPAddr) string { return c.advertised(listening) }
func (c Config) CheckCluster() error                      { return c.checkCluster() }
