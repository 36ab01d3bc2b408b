package budget

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// flooded returns a connection whose client sends zeros for as long as it is open.
func flooded(t *testing.T, limit int64) (*Intake, *Conn) {
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	intake := NewIntake(socket, limit)
	defer intake.Close()
	client, err := net.Dial("tcp", socket.Addr().String())
	check(t, err)
	conn, err := intake.Accept()
	check(t, err)
	var sending sync.WaitGroup
	sending.Go(func() { _, _ = client.Write(make([]byte, 4<<20)) })
	t.Cleanup(func() {
		_, _ = conn.Close(), client.Close()
		sending.Wait()
	})
	return intake, conn.(*Conn)
}

// drain reads until the connection would wait.
func drain(t *testing.T, c *Conn) (total int) {
	for piece := make([]byte, 1<<10); c.room() > 0; {
		n, err := c.Read(piece)
		check(t, err)
		total += n
	}
	return total
}

func TestPastTheLimitAConnectionIsReadAsFastAsItsCall(t *testing.T) {
	const limit = 100 << 10
	intake, conn := flooded(t, limit)
	body := conn.Follow(bytes.NewReader(make([]byte, 4<<20)))
	ahead := drain(t, conn)
	if ahead <= limit+allowance || ahead > limit+allowance+1<<10 {
		t.Fatalf("%d bytes were read ahead", ahead)
	}
	_, err := io.ReadFull(body, make([]byte, 10<<10))
	check(t, err)
	if more := drain(t, conn); more < 9<<10 || more > 11<<10 {
		t.Fatalf("%d more bytes were read, for 10 KiB", more)
	}
	check(t, conn.Close())
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) || intake.excess.Load() != 0 {
		t.Fatalf("after Close, Read gave %v and the intake holds %d", err, intake.excess.Load())
	}
}

func TestBytesThatReachNoCallAreForgotten(t *testing.T) {
	t.Run("when the only body runs dry", func(t *testing.T) {
		intake, conn := flooded(t, 0)
		body, other := conn.Follow(bytes.NewReader(make([]byte, 2))), conn.Follow(nil)
		drain(t, conn)
		other.Finish()
		_, err := body.Read(make([]byte, 3))
		if check(t, err); intake.excess.Load() != 0 {
			t.Fatal("they still count")
		}
	})
	t.Run("not while another may have them", func(t *testing.T) {
		_, conn := flooded(t, 1<<10)
		body := conn.Follow(bytes.NewReader(make([]byte, 2)))
		conn.Follow(nil)
		drain(t, conn)
		_, err := body.Read(make([]byte, 3))
		check(t, err)
		if conn.audit(2); drain(t, conn) > 1<<10 {
			t.Fatal("they no longer count")
		}
	})
	t.Run("when there is no call", func(t *testing.T) {
		_, conn := flooded(t, 0)
		drain(t, conn)
		_, err := conn.Read(make([]byte, 1))
		check(t, err)
	})
}

// A client takes nothing until it is evicted so many times.
type client struct {
	*Claim
	evictions chan bool
}

func stuck(t *testing.T, r *Replies, bytes int64, blows int) client {
	evictions, ended := make(chan bool, blows), make(chan struct{})
	_, claim := r.Claim(t.Context(), func(again bool) {
		if evictions <- again; len(evictions) == blows {
			close(ended)
		}
	})
	go func() {
		defer claim.Close()
		_ = claim.Send(bytes, func() error {
			select {
			case <-ended:
			case <-t.Context().Done():
			}
			return nil
		})
	}()
	synctest.Wait()
	return client{claim, evictions}
}

func newClaim(t *testing.T, r *Replies) *Claim {
	_, claim := r.Claim(context.Background(), func(bool) { t.Error("a call that was sending nothing was evicted") })
	t.Cleanup(claim.Close)
	return claim
}

func TestStuckClientsAreEndedOnlyAsOthersNeedTheirRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := NewReplies(100 << 10)
		slight, first, second := stuck(t, r, minEvictBytes, 1), stuck(t, r, 40<<10, 2), stuck(t, r, 40<<10, 1)
		if time.Sleep(time.Hour); len(first.evictions)+len(second.evictions) > 0 {
			t.Fatal("a client was evicted with room to spare")
		}
		needy := newClaim(t, r)
		if needy.Reserve(50 << 10) {
			t.Fatal("room was given twice")
		}
		<-needy.Granted()
		if time.Sleep(time.Hour); !needy.Reserve(50<<10) || len(slight.evictions)+len(second.evictions) > 0 || <-first.evictions || !<-first.evictions {
			t.Fatal("the first alone should have been evicted, and then again")
		}
	})
}

func TestAClientHasTimeToTakeAMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := NewReplies(4*PieceBytes), time.Now()
		slow := stuck(t, r, 3*PieceBytes, 1)
		slow.Queue(4 * PieceBytes) // Going well past the limit is a need too.
		time.Sleep(3 * pieceTimeout)
		if len(slow.evictions) > 0 {
			t.Fatalf("it was evicted within %v", time.Since(began))
		}
		if time.Sleep(pieceTimeout); len(slow.evictions) == 0 || newClaim(t, r).Tight() {
			t.Fatal("it still has its memory")
		}
	})
}

func TestASlowClientIsNotTakenForAStuckOne(t *testing.T) {
	for name, sign := range map[string]func(slow, other *Claim){
		"it takes pieces": func(slow, _ *Claim) { slow.Advance(1) },
		"others are served": func(_, other *Claim) {
			other.Reserve(1)
			other.Hold(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := NewReplies(PieceBytes)
				slow, other := stuck(t, r, PieceBytes/2, 1), newClaim(t, r)
				slow.Queue(PieceBytes / 4)
				for needy, end := newClaim(t, r), time.Now().Add(5*pieceTimeout); time.Now().Before(end); time.Sleep(sweepInterval / 3) {
					needy.Hold(0)
					sign(slow.Claim, other)
					needy.Reserve(PieceBytes / 2)
				}
				if len(slow.evictions) > 0 {
					t.Fatal("it was evicted")
				}
				if time.Sleep(2 * pieceTimeout); len(slow.evictions) == 0 {
					t.Fatal("it was not evicted once nothing moved")
				}
			})
		})
	}
}

func TestRoomGoesToBothEndsOfTheLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := NewReplies(100)
		newClaim(t, r).Hold(50)
		holder := newClaim(t, r)
		holder.Hold(50)
		var line []*Claim
		for range 5 {
			line = append(line, newClaim(t, r))
			line[len(line)-1].Reserve(1 << 20) // More than there is counts as half.
		}
		line[1].Hold(0) // It leaves.
		var order []int
		for range 4 {
			holder.Close()
			i := slices.IndexFunc(line, func(c *Claim) bool { return len(c.Granted()) > 0 })
			<-line[i].Granted()
			holder, order = line[i], append(order, i)
		}
		if want := []int{0, 4, 2, 3}; !slices.Equal(order, want) {
			t.Fatalf("the order was %v, not %v", order, want)
		}
	})
}
