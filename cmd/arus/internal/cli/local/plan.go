// Package local runs a cluster on this machine, as child processes of this binary. It owns those processes, and of this
// module calls only flagval.
package local

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
)

// MaxBrokers is more than a trial needs, and keeps a typing mistake from starting thousands.
const MaxBrokers = 9

// A Broker is one process of the cluster.
type Broker struct {
	ID                            uint64
	Address, PeerAddress, DataDir string
	// Args is the command line that runs it, from any folder.
	Args []string

	cmd *exec.Cmd
}

// Plan lays out n brokers under dir. Their addresses count up from port, and their peer addresses follow.
func Plan(n int, dir string, port int) ([]*Broker, error) {
	if n > MaxBrokers {
		return nil, fmt.Errorf("--brokers is at most %d", MaxBrokers)
	}
	if highest := math.MaxUint16 - 2*n + 1; port > highest {
		return nil, fmt.Errorf("--port is at most %d, since each broker takes two ports", highest)
	}
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	for id := MaxBrokers; id > n; id-- {
		if _, err := os.Stat(dataDir(dir, id)); err == nil {
			return nil, fmt.Errorf("%s holds a cluster of %d brokers; pass --brokers %[2]d, or another --data-dir", dir, id)
		}
	}

	brokers, peers := make([]*Broker, n), flagval.Peers{}
	for i := range brokers {
		b := &Broker{ID: uint64(i + 1), Address: loopback(port + i), PeerAddress: loopback(port + n + i), DataDir: dataDir(dir, i+1)}
		brokers[i], peers[b.ID] = b, b.PeerAddress
	}
	for _, b := range brokers {
		b.Args = []string{binary, "serve", "--node-id", strconv.FormatUint(b.ID, 10), "--data-dir", b.DataDir, "--listen", b.Address, "--peers", peers.String()}
	}
	return brokers, nil
}

func dataDir(dir string, id int) string { return filepath.Join(dir, "node-"+strconv.Itoa(id)) }

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Command returns Args as they are typed in a shell.
func (b *Broker) Command() string {
	words := make([]string, len(b.Args))
	for i, arg := range b.Args {
		words[i] = quote(arg)
	}
	return strings.Join(words, " ")
}

var plainWord = regexp.MustCompile(`^[\w./:=,-]+$`)

func quote(word string) string {
	switch {
	case plainWord.MatchString(filepath.ToSlash(word)):
		return word
	case runtime.GOOS == "windows":
		return `"` + word + `"`
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
