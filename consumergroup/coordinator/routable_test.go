package coordinator

import (
	"testing"
	"time"
)

func TestARouteThatWasAskedForBeforeAChangeIsNotCached(t *testing.T) {
	var cache routes
	_, _, remember := cache.lookup("id")
	cache.forget()
	remember(route{asked: time.Now()})
	if _, known, _ := cache.lookup("id"); known {
		t.Fatal("the route is cached")
	}
}

func TestARouteIsCachedForOneLease(t *testing.T) {
	var cache routes
	_, _, remember := cache.lookup("id")
	remember(route{asked: time.Now()})
	if _, known, _ := cache.lookup("id"); !known {
		t.Fatal("a new route is not cached")
	}
	remember(route{asked: time.Now().Add(-time.Hour)})
	if _, known, _ := cache.lookup("id"); known {
		t.Fatal("a route of an hour ago is still cached")
	}
}
