package tests

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// newTerminal returns a pseudo-terminal: the end that a command reads, and the end that a user types into.
func newTerminal(t *testing.T) (stdin, keyboard *os.File) {
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	t.Cleanup(func() { keyboard.Close() })
	check(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	check(t, err)
	stdin, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	t.Cleanup(func() { stdin.Close() })
	return stdin, keyboard
}

func TestARedriveOrAPurgeTakesOnlyWhatItPreviewed(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	for command, result := range map[string]string{"purge": "Discarded 2 dead letters", "redrive": "Gave 2 dead letters back"} {
		name := command
		addLetters := func(lines string) {
			b.produce(lines, name)
			b.run("consume", "--group", name, "--exec", "exit 1")
		}
		b.run("topic", "create", name)
		b.run("group", "create", name, "--bind", name, "--max-attempts", "1")
		addLetters("a\nb\nc\n")

		stdin, keyboard := newTerminal(t)
		asking := b.start(stdin, "dlq", command, name)
		asking.Await(&asking.Stderr, `(?s)3 dead letters.*\[y/N\]`)
		addLetters("later\n")
		b.run("dlq", "purge", name, "--offset", "1", "--yes")
		_, err := keyboard.WriteString("y\n")
		check(t, err)
		asking.Succeeds()

		contains(t, asking.Stderr.String(), result, "had taken 1 of the 3")
		left := parse[record](t, b.run("dlq", "list", name, "--output", "json"))
		equal(t, "left after the "+command, len(left), 1)
		equal(t, "its value", left[0].Value, "later")
	}
}
