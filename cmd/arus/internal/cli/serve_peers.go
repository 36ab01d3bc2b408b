package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/settings"
	"github.com/arusmq/arus/internal/secret"
	"github.com/arusmq/arus/server"
)

// peerFlags are the flags of serve that make a broker part of a cluster.
type peerFlags struct {
	nodeID                    *flagval.Value[uint64]
	peers                     flagval.Peers
	listen, advertise         *flagval.Value[string]
	inSyncWindow              *flagval.Value[time.Duration]
	secretFile, cert, key, ca *flagval.Value[string]
}

func declarePeerFlags(cmd *cobra.Command) *peerFlags {
	flags := cmd.Flags()
	f := &peerFlags{
		nodeID:       flagval.New("N", "", flagval.NodeID),
		listen:       flagval.New("ADDR", "", parseListen),
		advertise:    flagval.New("ADDR", "", flagval.Address),
		inSyncWindow: flagval.New("DURATION", "30s", flagval.PositiveDuration),
		secretFile:   fileFlag(flags, "peer-secret-file", "holds the secret that the brokers share; or set "+settings.PeerSecret),
		cert:         fileFlag(flags, "peer-cert", "this broker's PEM certificate, for mutual TLS between brokers"),
		key:          fileFlag(flags, "peer-key", "the key of --peer-cert"),
		ca:           fileFlag(flags, "peer-ca", "the authority that signed every broker's certificate"),
	}
	flags.Var(f.nodeID, "node-id", "this broker's id in its cluster, from 1 to 65535 (a lone broker's is 1)")
	flags.Var(&f.peers, "peers", "where brokers reach each other, this one included, as `ID=HOST:PORT,...`")
	flags.Var(f.listen, "peer-listen", "where to listen for brokers, if not on this one's address in --peers")
	flags.Var(f.advertise, "advertise", "where clients reach this broker, if not at --listen")
	flags.Var(f.inSyncWindow, "in-sync-window", "how long a replica may be behind and still count as in sync")
	return f
}

// apply checks the flags against each other, and puts them in config.
func (f *peerFlags) apply(config *server.Config) (err error) {
	if err := f.check(); err != nil {
		return err
	}
	config.NodeID, config.Peers = f.nodeID.Get(), f.peers
	config.PeerListen, config.Advertise = f.listen.Get(), f.advertise.Get()
	config.PeerCertFile, config.PeerKeyFile, config.PeerCAFile = f.cert.Get(), f.key.Get(), f.ca.Get()
	config.InSyncWindow = f.inSyncWindow.Get()
	switch path, text := f.secretFile.Get(), os.Getenv(settings.PeerSecret); {
	case path != "":
		if config.PeerSecret, err = secret.ReadFile(path); err != nil {
			return fmt.Errorf("--peer-secret-file: %w", err)
		}
	case text != "":
		if config.PeerSecret, err = secret.Read(strings.NewReader(text)); err != nil {
			return fmt.Errorf("%s: %w", settings.PeerSecret, err)
		}
	}
	return nil
}

func (f *peerFlags) check() error {
	var missing []string
	for _, file := range []struct{ flag, path string }{{"--peer-cert", f.cert.Get()}, {"--peer-key", f.key.Get()}, {"--peer-ca", f.ca.Get()}} {
		if file.path == "" {
			missing = append(missing, file.flag)
		}
	}
	tls, inFile, inVariable := len(missing) < 3, f.secretFile.Get() != "", os.Getenv(settings.PeerSecret) != ""
	switch id := f.nodeID.Get(); {
	case len(f.peers) > 0 && id == 0:
		return errors.New("--peers needs --node-id, to say which of them this broker is")
	case len(f.peers) > 0 && f.peers[id] == "":
		return fmt.Errorf("--peers does not list this broker, node %d; add %[1]d=HOST:PORT", id)
	case inFile && inVariable:
		return errors.New("--peer-secret-file and " + settings.PeerSecret + " are both set; keep one")
	case tls && (inFile || inVariable):
		return errors.New("brokers use a secret or certificates, not both; drop --peer-secret-file and " +
			settings.PeerSecret + ", or --peer-cert, --peer-key and --peer-ca")
	case tls && len(missing) > 0:
		return fmt.Errorf("mutual TLS needs %s too", strings.Join(missing, " and "))
	}
	return nil
}
