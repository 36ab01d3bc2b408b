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
func (b *blow) block(cuts []cut, lose bool) {
	var heals healing
	for _, c := range cuts {
		heals.add(c.link.Cut(c.way))
	}
	if b.last(); lose {
		for _, c := range cuts {
			c.link.Reset()
		}
	}
	heals.heal()
}

// isolate cuts a broker off from its peers, and at times from clients too.
func isolate(b *blow) {
	target, clientsToo := pick(b.Rand, b.brokers), b.IntN(3) == 0
	var cuts []cut
	for peer := range target.links {
		cuts = slices.Concat(cuts, towards(target, peer), towards(peer, target))
	}
	if b.note("%v, from clients too: %v", target, clientsToo); clientsToo {
		cuts = append(cuts, both(target.front)...)
	}
	b.block(cuts, b.IntN(2) == 0)
}

// oneWay makes a broker deaf or mute, or has a firewall drop the connections to it or from it.
func oneWay(b *blow) {
	target, how := pick(b.Rand, b.brokers), pick(b.Rand, []string{"deaf", "mute", "not dialled", "dials nobody"})
	var cuts []cut
	for peer, link := range target.links {
		cuts = append(cuts, map[string][]cut{
			"deaf": towards(peer, target), "mute": towards(target, peer), "not dialled": both(peer.links[target]), "dials nobody": both(link),
		}[how]...)
	}
	b.note("%v: %s", target, how)
	b.block(cuts, b.IntN(2) == 0)
}

// split parts two brokers, in one direction or both, while the others reach both of them.
func split(b *blow) {
	order, mutual := b.Perm(b.size), b.IntN(2) == 0
	one, other := b.brokers[order[0]], b.brokers[order[1]]
	cuts := towards(one, other)
	if b.note("%v from %v, both ways: %v", one, other, mutual); mutual {
		cuts = append(cuts, towards(other, one)...)
	}
	b.block(cuts, b.IntN(2) == 0)
}

func cutClients(b *blow) {
	targets := b.some()
	var cuts []cut
	for _, target := range targets {
		cuts = append(cuts, both(target.front)...)
	}
	b.note("%v", targets)
	b.block(cuts, b.IntN(2) == 0)
}

// dialled returns the links that clients take to some brokers, or that those take to their peers.
func (b *blow) dialled() (links []*loopback.Link) {
	targets, peers := b.some(), b.size > 1 && b.IntN(2) == 0
	for _, target := range targets {
		if peers {
			links = slices.AppendSeq(links, maps.Values(target.links))
		} else {
			links = append(links, target.front)
		}
	}
	b.note("%v, to peers: %v", targets, peers)
	return links
}

func slowLinks(b *blow) {
	var heals healing
	delay := between(b.Rand, 5*time.Millisecond, 400*time.Millisecond)
	for _, link := range b.dialled() {
		heals.add(link.Slow(delay))
	}
	b.last()
	heals.heal()
}

// loseReplies lets requests through, and breaks their connections before any answer arrives.
func loseReplies(b *blow) {
	var cuts []cut
	for _, link := range b.dialled() {
		cuts = append(cuts, cut{link, loopback.Back})
	}
	b.block(cuts, true)
}
