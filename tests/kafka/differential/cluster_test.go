package differential

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// unknownID is the id of no topic.
var unknownID = [16]byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}

// resized corrects the length at the start of a frame.
func resized(frame []byte) []byte {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

func framing(s *session) {
	s.ask("plain", &kmsg.ApiVersionsRequest{ClientSoftwareName: "test", ClientSoftwareVersion: "1.0"})
	if s.version(kmsg.ApiVersions) >= 3 {
		s.ask("a bad software name", &kmsg.ApiVersionsRequest{ClientSoftwareName: "a b", ClientSoftwareVersion: "1.0"})
	}
	s.askRaw("too new a version", encode(&kmsg.ApiVersionsRequest{Version: 99}), &kmsg.ApiVersionsResponse{})
	s.askRaw("too new a version", encode(&kmsg.MetadataRequest{Version: 99}), &kmsg.MetadataResponse{})
	s.askRaw("too old a version", encode(&kmsg.FetchRequest{Version: 3}), &kmsg.FetchResponse{Version: 3})

	req := metadataRequest(s.name("missing"))
	req.Version = s.version(kmsg.Metadata)
	whole := encode(req)
	s.askRaw("a body cut short", resized(slices.Clone(whole[:len(whole)-10])), req.ResponseKind())
	s.askRaw("bytes after the body", resized(append(slices.Clone(whole), 1, 2, 3)), req.ResponseKind())
	s.askRaw("an unknown key", slices.Concat(whole[:4], []byte{0x7f, 0}, whole[6:]), req.ResponseKind())
	s.askRaw("a negative length", []byte{0xff, 0xff, 0xff, 0xff}, req.ResponseKind())
	s.askRaw("a length of 1 GiB", []byte{0x40, 0, 0, 0}, req.ResponseKind())
}

func metadataRequest(topics ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return req
}

// describe returns a topic's metadata in the newest version, whatever the pass, so that it has ids and leader epochs.
func (s *session) describe(topic string) kmsg.MetadataResponseTopic {
	return prepare[*kmsg.MetadataResponse](s.newest(), metadataRequest(topic)).Topics[0]
}

func metadata(s *session) {
	topic := s.topic("t", 2)
	s.ask("a topic", metadataRequest(topic))
	s.ask("a topic twice", metadataRequest(topic, topic))
	s.ask("a missing topic", metadataRequest(topic, s.name("missing")))
	s.ask("an illegal name", metadataRequest(s.name("a b")))
	s.ask("an empty name", metadataRequest(""))

	req := metadataRequest(s.name("missing"))
	req.AllowAutoTopicCreation = true
	s.ask("a missing topic that the client would create", req)

	req = metadataRequest(topic)
	req.IncludeClusterAuthorizedOperations, req.IncludeTopicAuthorizedOperations = true, true
	s.ask("authorized operations", req)

	if s.version(kmsg.Metadata) >= 1 {
		s.ask("no topics", metadataRequest())
	}
	if s.version(kmsg.Metadata) >= 10 {
		s.ask("a topic's id", &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: s.describe(topic).TopicID}}})
		s.ask("an unknown id", &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: unknownID}}})
	}
	all := prepare[*kmsg.MetadataResponse](s, &kmsg.MetadataRequest{})
	all.Topics = slices.DeleteFunc(all.Topics, func(t kmsg.MetadataResponseTopic) bool { return !strings.HasPrefix(*t.Topic, s.prefix) })
	s.record("all topics", all, true)

	const brokers, controllers = 1, 2 // types of endpoint
	s.ask("plain", &kmsg.DescribeClusterRequest{EndpointType: brokers})
	s.ask("authorized operations", &kmsg.DescribeClusterRequest{EndpointType: brokers, IncludeClusterAuthorizedOperations: true})
	s.ask("the controllers", &kmsg.DescribeClusterRequest{EndpointType: controllers})
	s.ask("an unknown type of endpoint", &kmsg.DescribeClusterRequest{EndpointType: 9})
}

// The types of coordinator.
const groupCoordinator, transactionCoordinator = 0, 1

func findCoordinatorRequest(kind int8, keys ...string) *kmsg.FindCoordinatorRequest {
	return &kmsg.FindCoordinatorRequest{CoordinatorType: kind, CoordinatorKey: keys[0], CoordinatorKeys: keys}
}

// coordinatorFound reports whether a response is other than Kafka's while it sets up a coordinator.
func coordinatorFound(res *kmsg.FindCoordinatorResponse) bool {
	code := res.ErrorCode
	if len(res.Coordinators) > 0 {
		code = res.Coordinators[0].ErrorCode
	}
	return errorName(code) != "COORDINATOR_NOT_AVAILABLE"
}

func coordinators(s *session) {
	s.awaitCoordinator()
	s.ask("a group", findCoordinatorRequest(groupCoordinator, s.name("g")))
	s.ask("two groups", findCoordinatorRequest(groupCoordinator, s.name("g"), s.name("h")))
	s.ask("an empty group id", findCoordinatorRequest(groupCoordinator, ""))
	s.ask("an unknown type", findCoordinatorRequest(9, s.name("g")))
	s.record("a transactional id", await(s, findCoordinatorRequest(transactionCoordinator, s.name("x")), coordinatorFound), true)
}

func authentication(s *session) {
	handshake := &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}
	token := func(password string) *kmsg.SASLAuthenticateRequest {
		return &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00" + user + "\x00" + password)}
	}
	s.ask("on a port that needs no credentials", handshake)
	s.close()
	s.ask("with no handshake, on a port that needs no credentials", token(password))

	s.addr = s.target.saslAddr
	s.close()
	s.ask("before authentication", metadataRequest(s.name("missing")))
	s.close()
	s.ask("with no handshake", token(password))
	s.close()
	s.ask("an unknown mechanism", &kmsg.SASLHandshakeRequest{Mechanism: "SCRAM-SHA-256"})
	s.close()
	s.ask("PLAIN", handshake)
	if s.version(kmsg.SASLHandshake) == 0 { // The token follows in a bare frame, so it needs another handshake.
		handshake.Version = 1
		s.close()
		s.askRaw("PLAIN", encode(handshake), handshake.ResponseKind())
	}
	s.ask("the right password", token(password))
	s.ask("after authentication", metadataRequest(s.name("missing")))

	for _, wrong := range []struct {
		step  string
		token *kmsg.SASLAuthenticateRequest
	}{
		{"a wrong password", token("wrong-0123456789abcdef")},
		{"a malformed token", &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("nonsense")}},
	} {
		s.close()
		s.askRaw("PLAIN", encode(handshake), handshake.ResponseKind())
		s.ask(wrong.step, wrong.token)
		s.ask("after "+wrong.step, metadataRequest(s.name("missing")))
	}
}
