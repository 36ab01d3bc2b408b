package multiraft

import (
	"slices"
	"testing"
)

func TestAnInboxGivesEachEventOnceAndInOrder(t *testing.T) {
	var b inbox
	var ran []int
	for i := range 3 {
		b.put(func() { ran = append(ran, i) }, 10)
	}
	events, bytes := b.take()
	for _, event := range events {
		event()
	}
	if !slices.Equal(ran, []int{0, 1, 2}) || bytes != 30 {
		t.Fatalf("it gave the events %v, with %d bytes", ran, bytes)
	}
	if events, bytes := b.take(); len(events) != 0 || bytes != 0 {
		t.Fatalf("it kept %d events, with %d bytes", len(events), bytes)
	}
}

func TestAFullInboxStillTakesLocalEvents(t *testing.T) {
	var b inbox
	for i := range maxInboxEvents {
		if b.full() {
			t.Fatalf("it is full with %d events", i)
		}
		b.put(func() {}, 0)
	}
	if !b.full() {
		t.Fatal("it is not full at its limit")
	}
	b.put(func() {}, 0)
	if events, _ := b.take(); len(events) != maxInboxEvents+1 || b.full() {
		t.Fatalf("it gave %d events, and is full: %t", len(events), b.full())
	}
}
