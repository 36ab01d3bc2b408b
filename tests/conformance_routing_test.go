package tests

import (
	"fmt"
	"slices"
	"strings"
)

// parcels returns a record of each kind that the filters tell apart. Its value is its name and the round.
func parcels(round int) []payload {
	tagged := func(pairs ...string) (headers []payloadHeader) {
		for pair := range slices.Chunk(pairs, 2) {
			headers = append(headers, payloadHeader{pair[0], []byte(pair[1])})
		}
		return headers
	}
	records := []payload{
		{Value: []byte("a"), Key: []byte("ayu"), Route: "orders.eu.paid"},
		{Value: []byte("b"), Key: []byte("dewi"), Route: "orders.us.paid", Headers: tagged("tier", "gold")},
		{Value: []byte("c"), Key: []byte("ayu"), Route: "orders", Headers: tagged("tier", "", "rush", "1")},
		{Value: []byte("d"), Key: []byte{0xff}, Route: "refunds.eu", Headers: tagged("rush", "1", "tier", "gold")},
		{Value: []byte("e"), Key: []byte{}},
		{Value: []byte("f")},
	}
	for i := range records {
		records[i].Value = fmt.Append(records[i].Value, round)
	}
	return records
}

func valuesIn(events []event) string {
	var values []string
	for _, e := range events {
		values = append(values, string(e.Record.Value))
	}
	return strings.Join(values, " ")
}

func filteredReaders(s *stage) {
	gold, rush := payloadHeader{"tier", []byte("gold")}, payloadHeader{Name: "rush"}
	cases := []struct {
		filters []fields
		want    string // The names of the parcels.
	}{
		{[]fields{{"key": []byte("ayu")}}, "ac"},
		{[]fields{{"key": []byte{}}, {"key": []byte{0xff}}}, "de"},
		{[]fields{{"route": "orders.*.paid"}, {"route": "#.eu.#"}}, "abd"},
		{[]fields{{"route": "orders.#"}}, "abc"},
		{[]fields{{"key": []byte("ayu"), "route": "#.paid"}}, "a"},
		{[]fields{{"headers": []payloadHeader{gold, rush}}}, "d"},
		{[]fields{{"headers": []payloadHeader{gold, rush}, "any_header": true}}, "bcd"},
		{[]fields{{"headers": []payloadHeader{{"tier", []byte{}}}}}, "c"},
	}
	s.run("topic", "create", "t")
	p := s.producer("go", "t", "zstd")
	p.send(parcels(0)...)
	// A browser has six connections to a broker, so the readers come a few at a time.
	for batch := range slices.Chunk(cases, 4) {
		readers := map[*actor]string{}
		for _, c := range batch {
			for _, st := range readerStyles {
				st.name = fmt.Sprintf("%s of %s", st.name, c.want)
				readers[st.start(s.t, s.drivers[st.language], fields{"server": s.Addr, "topic": "t", "filters": c.filters})] = c.want
			}
		}
		for r, names := range readers {
			r.await("record", p.sends*len(names))
		}
		s.Kill()
		s.serveAgain()
		p.send(parcels(p.sends)...)
		for r, names := range readers {
			var want []string
			for round := range p.sends {
				for _, name := range names {
					want = append(want, fmt.Sprintf("%c%d", name, round))
				}
			}
			equal(s.t, r.name, valuesIn(r.await("record", len(want))), strings.Join(want, " "))
			r.close()
		}
	}
	p.close()
}

func filteredGroup(s *stage) {
	s.run("topic", "create", "t")
	p := s.producer("go", "t", "none")
	poison, stray := payload{Value: []byte("poison"), Route: "orders.eu.paid"}, payload{Route: "stray"}
	records := slices.Concat([]payload{stray}, parcels(0), []payload{poison, stray}, parcels(1))
	p.send(records...)
	var members []*actor
	for _, st := range memberStyles {
		s.run("group", "create", st.name, "--bind", "t:orders.*.paid", "--backoff", "10ms")
		members = append(members, s.consumer(st, "t", st.name))
	}
	committed := func(m *actor, offset int) {
		s.awaitGroup(m.name, fmt.Sprint("has committed ", offset), func(g groupStatus) bool { return g.Partitions[0].Committed == int64(offset) })
	}
	for _, m := range members {
		committed(m, len(records))
	}
	// Here no record is handled, so only the filter's progress can move the commit.
	p.send(stray, stray)
	for _, m := range members {
		committed(m, len(records)+2)
		m.close()
		equal(s.t, m.name, inOrder(m.soFar("record")), "a0#1 b0#1 poison#1 poison#2 poison#3 a1#1 b1#1")
	}
	p.close()
}

func mandatorySends(s *stage) {
	for _, language := range languages {
		s.run("topic", "create", language)
		p := s.drivers[language].open(s.t, language+"-producer", "produce", fields{"server": s.Addr, "topic": language, "compression": "none", "mandatory": true})
		p.await("opened", 1)
		fates := func(round int) string {
			var fates []string
			for _, result := range p.send(parcels(round)...) {
				if result.Error == "" {
					result.Error = fmt.Sprint(result.Offset)
				}
				fates = append(fates, result.Error)
			}
			return strings.ReplaceAll(strings.Join(fates, " "), "UNROUTABLE", "-")
		}
		equal(s.t, p.name+" with no group", fates(0), "- - - - - -")
		s.run("group", "create", language, "--bind", language+":#.eu.#", "--bind", language+":orders")
		equal(s.t, p.name, fates(1), "0 - 1 2 - -")
		equal(s.t, p.name+" again", fates(2), "3 - 4 5 - -")
		p.close()
		equal(s.t, p.name+"'s log", s.run("consume", language), "a1\nc1\nd1\na2\nc2\nd2\n")
	}
}
