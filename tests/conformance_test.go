package tests

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// compressions are what each language's producer offers. Every consumer must read them all.
var compressions = map[string][]string{
	"go":   {"none", "zstd", "lz4"},
	"java": {"none", "zstd", "lz4"},
	"web":  {"none"},
}

var languages = []string{"go", "java", "web"}

// A style is one way to consume.
type style struct {
	name, language string
	member, poll   bool
}

var (
	readerStyles = []style{{name: "go-reader", language: "go"}, {name: "java-reader", language: "java"}, {name: "web-reader", language: "web"}}
	memberStyles = []style{
		{name: "go-handler", language: "go", member: true},
		{name: "java-handler", language: "java", member: true},
		{name: "java-poll", language: "java", member: true, poll: true},
		{name: "web-handler", language: "web", member: true},
	}
	allStyles = slices.Concat(readerStyles, memberStyles)
)

// A stage is a broker that a scenario has to itself, and the drivers that all scenarios share.
type stage struct {
	*broker
	t       *testing.T
	drivers map[string]*driver
}

func TestConformance(t *testing.T) {
	t.Parallel()
	testtool.Need(t, testtool.Java, testtool.Browser)
	drivers := map[string]*driver{}
	for _, language := range languages {
		drivers[language] = startDriver(t, language)
	}
	for _, scenario := range []struct {
		name string
		play func(*stage)
	}{
		{"every producer with every consumer", everyProducerWithEveryConsumer},
		{"every consumer reads a Kafka producer's batches", kafkaBatches},
		{"a null header value crosses every library and the command line", nullHeaders},
		{"partitioner vectors", partitionerVectors},
		{"a poison record is dead-lettered and redriven", poisonRecords},
		{"kill -9 in mid-stream", func(s *stage) { restartInMidStream(s, s.Kill) }},
		{"SIGTERM in mid-stream", func(s *stage) { restartInMidStream(s, s.Terminate) }},
		{"all languages share a group", sharedGroup},
		{"a member is killed before it commits", killedBeforeCommitting},
		{"a record that kills its member is dead-lettered", killerRecord},
		{"a rejoin does not undo an unbinding", rejoinAfterUnbinding},
		{"an origin that is not listed", unlistedOrigin},
		{"a queue runs other keys while one waits", gatedKey},
		{"a queue's poison is dead-lettered and redriven", poisonInAQueue},
		{"a queue's member gives back what it prefetched", closeWithPrefetched},
		{"a queue's member keeps its record through kill -9", killWithRecordsHeld},
		{"a queue's member settles its record during SIGTERM", drainWithRecordsHeld},
		{"all languages share a queue", sharedQueue},
		{"readers filter, and resume", filteredReaders},
		{"a filtered group commits past what does not match", filteredGroup},
		{"members go on in a topic that is created again", recreatedTopic},
		{"a mandatory send fails only what is unroutable", mandatorySends},
		{"every caller with every replier", requestsAndReplies},
		{"a request times out, and its late reply is dropped", repliesToCallersThatHaveGone},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			scenario.play(&stage{newBroker(t, "--cors-origin", drivers["web"].origin), t, drivers})
		})
	}
}

// serveAgain starts a broker that has ended, at the same address.
func (s *stage) serveAgain(flags ...string) {
	s.t.Helper()
	s.broker = serve(s.t, s.Dir, append(flags, "--listen", s.Addr, "--cors-origin", s.drivers["web"].origin)...)
}

func (s *stage) producer(language, topic, compression string) *actor {
	s.t.Helper()
	a := s.drivers[language].open(s.t, language+"-producer", "produce", fields{"server": s.Addr, "topic": topic, "compression": compression})
	a.await("opened", 1)
	return a
}

// consumer starts a reader, or a member whose id is its style's name.
func (s *stage) consumer(st style, topic, group string) *actor {
	s.t.Helper()
	return st.start(s.t, s.drivers[st.language], fields{"server": s.Addr, "topic": topic, "group": group, "session_timeout_ms": 30_000})
}

func (st style) start(t testing.TB, d *driver, command fields) *actor {
	t.Helper()
	if !st.member {
		return d.open(t, st.name, "read", command)
	}
	command["member"], command["poll"] = st.name, st.poll
	return d.open(t, st.name, "join", command)
}

type groupStatus struct {
	Lag         int
	DeadLetters int `json:"dead_letters"`
	Partitions  []struct {
		Owner     string
		Committed int64 `json:"committed_offset"`
	} `json:"partition_status"`
}

func (s *stage) awaitGroup(group, what string, holds func(groupStatus) bool) {
	s.t.Helper()
	eventually(s.t, "group "+group+" "+what, func() bool {
		var status groupStatus
		describe := s.start(nil, "group", "describe", group, "--output", "json")
		if describe.Wait() != 0 { // Its first member may not have joined yet.
			return false
		}
		check(s.t, json.Unmarshal([]byte(describe.Stdout.String()), &status))
		return holds(status)
	})
}

func caughtUp(g groupStatus) bool { return g.Lag == 0 }

const recordLimit = 1 << 20

func awkwardRecords() []payload {
	var everyByte []byte
	for b := range 256 {
		everyByte = append(everyByte, byte(b))
	}
	records := []payload{
		{},
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte("no value")},
		{Value: []byte("no key")},
		{Key: everyByte, Value: everyByte},
		{Key: []byte("注文-😀"), Value: []byte("\uFEFFcafé\r\n"), Route: "pesanan.注文.😀"},
		{Headers: []payloadHeader{{"h", []byte("1")}, {"", []byte{}}, {"h", everyByte}, {"\uFEFFnamé", []byte("2")}, {"h", []byte("1")}}},
		{Headers: []payloadHeader{{"null", nil}, {"empty", []byte{}}}},
		{ProducerTimeMs: new(int64(0))},
		{ProducerTimeMs: new(int64(-1))},
		{ProducerTimeMs: new(int64(1_798_191_000_123))},
		{Key: []byte("k"), Value: bytes.Repeat([]byte("x"), recordLimit-3), Headers: []payloadHeader{{"h", []byte("v")}}},
	}
	for i := range 50 { // Enough alike to be worth compressing.
		records = append(records, payload{Value: bytes.Repeat([]byte(strconv.Itoa(i)), 100)})
	}
	return records
}

func everyProducerWithEveryConsumer(s *stage) {
	s.run("topic", "create", "t")
	var want []payload
	for _, language := range languages {
		for _, compression := range compressions[language] {
			p, records := s.producer(language, "t", compression), awkwardRecords()
			const tooLarge = 5
			results := p.send(slices.Insert(slices.Clone(records), tooLarge, payload{Key: []byte("k"), Value: make([]byte, recordLimit)})...)
			equal(s.t, p.name+"'s record over the limit", results[tooLarge].Error, "RECORD_TOO_LARGE")
			for i, result := range slices.Delete(results, tooLarge, tooLarge+1) {
				equal(s.t, p.name+"'s result", fmt.Sprint(result.Error, result.Offset), fmt.Sprint(len(want)+i))
			}
			p.close()
			s.checkCompression(len(want), compression)
			want = append(want, records...)
		}
	}
	for _, st := range allStyles {
		c := s.consumer(st, "t", st.name)
		for offset, got := range c.await("record", len(want)) {
			equal(s.t, st.name+"'s place", fmt.Sprint(got.Topic, got.Partition, got.Offset), fmt.Sprint("t", 0, offset))
			equal(s.t, fmt.Sprint(st.name, "'s record ", offset), got.Record.String(), want[offset].String())
		}
		c.close()
		if st.member {
			s.awaitGroup(st.name, "has committed all", caughtUp)
		}
	}
}

// checkCompression looks at how the batches from an offset on are stored.
func (s *stage) checkCompression(from int, name string) {
	want := map[string]arusv1.Compression{"zstd": arusv1.Compression_COMPRESSION_ZSTD, "lz4": arusv1.Compression_COMPRESSION_LZ4}[name]
	start := &arusv1.Position{At: &arusv1.Position_Offset{Offset: int64(from)}}
	reply, err := call[arusv1.FetchResponse](s.stub(), "BrokerService/Fetch", &arusv1.FetchRequest{Topic: "t", Start: start, Raw: true, MaxBytes: 3 << 20})
	check(s.t, err)
	if !slices.ContainsFunc(reply.GetBatches(), func(b *arusv1.Batch) bool { return b.GetCompression() == want }) {
		s.t.Fatalf("no batch is stored with compression %s", name)
	}
}

// partitionOf returns where the broker places a key.
func (s *stage) partitionOf(topic, key string) int {
	records := &arusv1.Batch{Records: []*arusv1.Record{{Key: []byte(key)}}}
	reply, err := call[arusv1.PublishResponse](s.stub(), "BrokerService/Publish", &arusv1.PublishRequest{Topic: topic, Batch: records})
	check(s.t, err)
	return int(reply.GetOutcomes()[0].GetStored().GetPartition())
}

func partitionerVectors(s *stage) {
	var vectors struct {
		Murmur2 []partitionVector
		Java    []partitionVector `json:"java-hashcode"`
	}
	data, err := os.ReadFile("../internal/partitioner/testdata/partitioners.json")
	check(s.t, err)
	check(s.t, json.Unmarshal(data, &vectors))
	for partitioner, vectors := range map[string][]partitionVector{"murmur2": vectors.Murmur2, "java-hashcode": vectors.Java} {
		for count := range vectors[0].PartitionOf {
			topic := partitioner + "-" + count
			s.run("topic", "create", topic, "--partitions", count, "--partitioner", partitioner)
			var records []payload
			var want []int
			for _, v := range vectors {
				records, want = append(records, payload{Key: []byte(v.Key)}), append(want, v.PartitionOf[count])
			}
			// Decoders disagree on keys that are not UTF-8. There the broker's answer is the right one.
			for _, key := range []string{"\xff", "a\xe6\xb3", "\xf0\x9f\x98b", "\xed\xa0\x80", "\xc0\xaf", "\xef\xbb\xbfa"} {
				records, want = append(records, payload{Key: []byte(key)}), append(want, s.partitionOf(topic, key))
			}
			for _, language := range languages {
				p := s.producer(language, topic, "none")
				for i, result := range p.send(records...) {
					equal(s.t, fmt.Sprintf("%s's partition of %q in %s", p.name, records[i].Key, topic), fmt.Sprint(result.Error, result.Partition), fmt.Sprint(want[i]))
				}
				p.close()
			}
		}
	}
}

type partitionVector struct {
	Key         string
	PartitionOf map[string]int `json:"partition_of"`
}

func poisonRecords(s *stage) {
	s.run("topic", "create", "t")
	s.produce("before\npoison\nafter\n", "t")
	for _, st := range memberStyles {
		s.run("group", "create", st.name, "--backoff", "10ms")
		c := s.consumer(st, "t", st.name)
		story := func(n int) (text string) {
			for _, e := range c.await("record", n) {
				text += fmt.Sprintf("%s@%d:%s#%d ", e.Topic, e.Offset, e.Record.Value, e.Attempt)
			}
			return text
		}
		const thrice = "t@1:poison#1 t@1:poison#2 t@1:poison#3 "
		equal(s.t, st.name, story(5), "t@0:before#1 "+thrice+"t@2:after#1 ")
		letters := parse[record](s.t, s.run("dlq", "list", st.name, "--output", "json"))
		equal(s.t, st.name+"'s dead letters", fmt.Sprint(len(letters), letters[0].Value, letters[0].Attempts), "1poison3")
		contains(s.t, letters[0].Error, "poisoned")

		s.run("dlq", "redrive", st.name)
		s.awaitGroup(st.name, "has given up on it again", func(g groupStatus) bool { return caughtUp(g) && g.DeadLetters == 1 })
		equal(s.t, st.name+" after a redrive", story(8), "t@0:before#1 "+thrice+"t@2:after#1 "+thrice)
		c.close()
	}
}

// series returns records numbered from, from+1, … under a few keys of their producer's.
func series(producer string, from, n int) (records []payload) {
	for i := from; i < from+n; i++ {
		records = append(records, payload{Key: fmt.Appendf(nil, "%s-%d", producer, i%10), Value: []byte(strconv.Itoa(i))})
	}
	return records
}

// checkSeries fails unless each key's records are all there in order. Some may come again if repeats are allowed.
func checkSeries(t testing.TB, who string, events []event, total int, repeats bool) {
	t.Helper()
	next, distinct := map[string]int{}, 0
	for _, e := range events {
		key := string(e.Record.Key)
		n, _ := strconv.Atoi(string(e.Record.Value))
		switch turn := n / 10; {
		case turn == next[key]:
			next[key]++
			distinct++
		case turn > next[key] || !repeats:
			t.Fatalf("%s got record %d of key %s when %d was next", who, turn, key, next[key])
		}
	}
	equal(t, who+"'s records", distinct, total)
}

func restartInMidStream(s *stage, stop func()) {
	const rounds, perRound = 6, 500
	s.run("topic", "create", "t", "--partitions", "3")
	var producers, consumers []*actor
	for _, language := range languages {
		producers = append(producers, s.producer(language, "t", "none"))
	}
	for _, st := range allStyles {
		consumers = append(consumers, s.consumer(st, "t", st.name))
	}
	for round := range rounds {
		for _, p := range producers {
			p.beginSend(series(p.name, round*perRound, perRound))
		}
		switch round {
		case 0:
			for _, c := range consumers {
				c.await("record", 1)
			}
		case 2: // Batches are in flight, and the next round is sent to no broker.
			producers[0].await("sent", 2)
			stop()
		case 3:
			s.serveAgain()
		}
	}
	for _, p := range producers {
		for _, sent := range p.await("sent", rounds) {
			if i := slices.IndexFunc(sent.Results, func(r event) bool { return r.Error != "" }); i >= 0 {
				s.t.Fatalf("%s: %s: %s", p.name, sent.Results[i].Error, sent.Results[i].Message)
			}
		}
		p.close()
	}
	total := len(producers) * rounds * perRound
	equal(s.t, "records in the log", bytes.Count([]byte(s.run("consume", "t")), []byte("\n")), total)
	for i, c := range consumers {
		if c.await("record", total); allStyles[i].member {
			s.awaitGroup(c.name, "has caught up", caughtUp)
		}
		c.close()
		checkSeries(s.t, c.name, c.soFar("record"), total, allStyles[i].member)
	}
}

func sharedGroup(s *stage) {
	const perStep = 600
	s.run("topic", "create", "t", "--partitions", "8")
	p, total := s.producer("go", "t", "none"), 0
	var members []*actor
	// Each change of members comes while records flow.
	change := func(act func(), owners int) {
		records := series("p", total, perStep)
		for i := range records {
			records[i].Key = records[i].Value // Spread over every partition.
		}
		p.beginSend(records)
		total += perStep
		act()
		s.awaitGroup("g", fmt.Sprint("is shared by ", owners), func(g groupStatus) bool {
			held := map[string]int{}
			for _, partition := range g.Partitions {
				held[partition.Owner]++
			}
			return len(held) == owners && held[""] == 0
		})
	}
	for i, st := range memberStyles {
		change(func() { members = append(members, s.consumer(st, "t", "g")) }, i+1)
	}
	change(func() {}, len(members))
	for i, m := range members[:len(members)-1] {
		m.await("record", 1)
		change(m.close, len(members)-1-i)
	}
	p.await("sent", p.sends)
	s.awaitGroup("g", "has caught up", caughtUp)
	members[len(members)-1].close()
	p.close()

	// Every hand-over was orderly, so nothing was even repeated.
	times := map[string]int{}
	for _, m := range members {
		for _, e := range m.await("record", 1) {
			times[string(e.Record.Value)]++
		}
	}
	for n := range total {
		equal(s.t, fmt.Sprint("times that record ", n, " was processed"), times[strconv.Itoa(n)], 1)
	}
}

func killedBeforeCommitting(s *stage) {
	s.run("topic", "create", "t")
	s.produce("done\nhang\nafter\n", "t")
	for _, st := range memberStyles {
		if st.language == "web" { // Its driver is not the process that runs the member.
			continue
		}
		doomed := startDriver(s.t, st.language)
		st.start(s.t, doomed, fields{"server": s.Addr, "topic": "t", "group": st.name, "session_timeout_ms": 3000, "hang": true}).await("record", 2)
		s.awaitGroup(st.name, "has committed the first record", func(g groupStatus) bool { return g.Partitions[0].Committed == 1 })
		doomed.Kill()

		successor := st
		successor.name += "-successor"
		c := s.consumer(successor, "t", st.name)
		got := c.await("record", 2)
		equal(s.t, st.name, fmt.Sprintf("%s#%d %s", got[0].Record.Value, got[0].Attempt, got[1].Record.Value), "hang#1 after")
		c.close()
	}
}

func unlistedOrigin(s *stage) {
	strict := &stage{newBroker(s.t, "--cors-origin", "https://shop.example"), s.t, s.drivers}
	strict.run("topic", "create", "t")
	strict.produce("secret\n", "t")
	for _, st := range allStyles {
		if st.language == "web" {
			c := strict.consumer(st, "t", "g")
			contains(s.t, c.await("failed", 1)[0].Message, "--cors-origin")
			equal(s.t, "records that the page saw", len(c.seen("record")), 0)
		}
	}
	equal(s.t, "groups", strict.run("group", "list", "--output", "json"), "")
}
