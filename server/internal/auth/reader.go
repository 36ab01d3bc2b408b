package auth

import "net/url"

// A Reader is the part of a Caller that says which topics it may read in full. A broker sends it along when it forwards
// a call whose topics become known only on the broker that serves the call. The zero Reader may read nothing.
type Reader struct {
	name   string
	topics scope
}

// Reader returns the topics that the caller may read in full.
func (c *Caller) Reader() Reader {
	r := Reader{name: c.Name}
	for _, g := range c.grants {
		if g.actions&Consume != 0 && g.filter == nil {
			r.topics = append(r.topics, g.topics...)
		}
	}
	return r
}

// ReadsAll fails unless the caller may see every record of a topic, as Caller.ReadsAll does.
func (r Reader) ReadsAll(topic string) error {
	if r.topics.has(topic) {
		return nil
	}
	caller := Caller{Name: r.name}
	return caller.lacks(Consume, "all of topic %.249q", topic)
}

// Encode returns the reader as the value of an HTTP header.
func (r Reader) Encode() string {
	return url.Values{"name": {r.name}, "topic": r.topics}.Encode()
}

// DecodeReader is the inverse of Encode. The text must come from another broker, never from a client.
func DecodeReader(text string) Reader {
	values, err := url.ParseQuery(text)
	if err != nil {
		return Reader{}
	}
	return Reader{name: values.Get("name"), topics: values["topic"]}
}
