package coordinator

import "sync"

// An outbox queues a stream's messages, so that their senders never wait for the network.
type outbox[T any] struct {
	mu      sync.Mutex
	changed sync.Cond
	queue   []T
	closed  bool
}

func newOutbox[T any]() *outbox[T] {
	o := new(outbox[T])
	o.changed.L = &o.mu
	return o
}

// put queues a message, unless the outbox is closed.
func (o *outbox[T]) put(message T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed {
		o.queue = append(o.queue, message)
		o.changed.Signal()
	}
}

func (o *outbox[T]) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.changed.Signal()
}

// drain sends the messages, until one fails or the outbox is closed and empty.
func (o *outbox[T]) drain(send func(T) error) error {
	defer o.close()
	for messages := o.take(); len(messages) > 0; messages = o.take() {
		for _, m := range messages {
			if err := send(m); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *outbox[T]) take() (messages []T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.queue) == 0 && !o.closed {
		o.changed.Wait()
	}
	messages, o.queue = o.queue, nil
	return messages
}
