package differential

// expected has the ways in which Arus answers otherwise than Kafka, and why. docs/reference/kafka.md lists them for users.
//
// A pattern has the form "request, step | field: Kafka's value → Arus's value", in which * matches any text.
var expected = []struct {
	reason   string
	patterns []string
}{}
