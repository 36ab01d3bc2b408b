package kafka

import (
	"log/slog"
	"net"
	"sync"
	"time"
)

// refusalLogInterval is the least time between two warnings about closed connections.
const refusalLogInterval = 10 * time.Second

// A refusalLog says why the broker closed connections. Kafka's protocol has no way to tell the client, so the log is
// the only place to learn it. Clients reconnect at once, so only some are warnings, and the rest are for debugging.
type refusalLog struct {
	logger *slog.Logger

	mu     sync.Mutex
	warned time.Time
}

func (l *refusalLog) note(from net.Addr, cause error) {
	l.log("closing the connection of a Kafka client", from, cause)
}

// log is note for any refusal whose cause the client cannot be told.
func (l *refusalLog) log(message string, from net.Addr, cause error) {
	log := l.logger.Debug
	l.mu.Lock()
	if time.Since(l.warned) >= refusalLogInterval {
		log, l.warned = l.logger.Warn, time.Now()
	}
	l.mu.Unlock()
	log(message, "from", from.String(), "error", cause)
}
