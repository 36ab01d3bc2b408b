package chaos

import (
	"maps"
	"slices"
	"time"

	"github.com/arusmq/arus/internal/testsupport/loopback"
)

// A cut is one direction of a link.
type cut struct {
	link *loopback.Link
	way  loopback.Direction
}

func both(link *loopback.Link) []cut { return []cut{{link, loopback.Out}, {link, loopback.Back}} }

// towards returns the ways that bytes take from one broker to another, whichever dialled.
func towards(from, to *broker) []cut {
	return []cut{{from.links[to], loopback.Out}, {to.links[from], loopback.Back}}
}

// block holds traffic back for a while. It then arrives late, or is lost with its connections.
func (inj *injection) block(cuts []cut, lose bool) {
	var heals healing
	for _, c := range cuts {
		heals.add(c.link.Cut(c.way))
	}
	if inj.last(); lose {
		for _, c := range cuts {
			c.link.Reset()
		}
	}
	heals.heal()
}

// isolate cuts a broker off from its peers, and at times from clients too.
func isolate(inj *injection) {
	target, clientsToo := pick(inj.Rand, inj.brokers), inj.IntN(3) == 0
	var cuts []cut
	for peer := range target.links {
		cuts = slices.Concat(cuts, towards(target, peer), towards(peer, target))
	}
	if inj.note("%v, from clients too: %v", target, clientsToo); clientsToo {
		cuts = append(cuts, both(target.front)...)
	}
	inj.block(cuts, inj.IntN(2) == 0)
}

// oneWay stops a broker from receiving or from sending, or has a firewall drop the connections to it or from it.
func oneWay(inj *injection) {
	target, how := pick(inj.Rand, inj.brokers), pick(inj.Rand, []string{"deaf", "mute", "not dialled", "dials nobody"})
	var cuts []cut
	for peer, link := range target.links {
		cuts = append(cuts, map[string][]cut{
			"deaf": towards(peer, target), "mute": towards(target, peer), "not dialled": both(peer.links[target]), "dials nobody": both(link),
		}[how]...)
	}
	inj.note("%v: %s", target, how)
	inj.block(cuts, inj.IntN(2) == 0)
}

// split parts two brokers, in one direction or both, while the others reach both of them.
func split(inj *injection) {
	order, mutual := inj.Perm(inj.size), inj.IntN(2) == 0
	one, other := inj.brokers[order[0]], inj.brokers[order[1]]
	cuts := towards(one, other)
	if inj.note("%v from %v, both ways: %v", one, other, mutual); mutual {
		cuts = append(cuts, towards(other, one)...)
	}
	inj.block(cuts, inj.IntN(2) == 0)
}

func cutClients(inj *injection) {
	targets := inj.some()
	var cuts []cut
	for _, target := range targets {
		cuts = append(cuts, both(target.front)...)
	}
	inj.note("%v", targets)
	inj.block(cuts, inj.IntN(2) == 0)
}

// dialled returns the links that clients take to some brokers, or that those take to their peers.
func (inj *injection) dialled() (links []*loopback.Link) {
	targets, peers := inj.some(), inj.size > 1 && inj.IntN(2) == 0
	for _, target := range targets {
		if peers {
			links = slices.AppendSeq(links, maps.Values(target.links))
		} else {
			links = append(links, target.front)
		}
	}
	inj.note("%v, to peers: %v", targets, peers)
	return links
}

func slowLinks(inj *injection) {
	var heals healing
	delay := between(inj.Rand, 5*time.Millisecond, 400*time.Millisecond)
	for _, link := range inj.dialled() {
		heals.add(link.Slow(delay))
	}
	inj.last()
	heals.heal()
}

// loseReplies lets requests through, and breaks their connections before any answer arrives.
func loseReplies(inj *injection) {
	var cuts []cut
	for _, link := range inj.dialled() {
		cuts = append(cuts, cut{link, loopback.Back})
	}
	inj.block(cuts, true)
}
