package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/server"
)

// accessFlags are the flags of serve that say who may use the broker.
type accessFlags struct {
	cert, key, clientCA, rules     *flagval.Value[string]
	insecure, allowPlaintextTokens bool
}

func declareAccessFlags(cmd *cobra.Command) *accessFlags {
	flags := cmd.Flags()
	f := &accessFlags{
		cert:     fileFlag(flags, "tls-cert", "the broker's PEM certificate, to serve clients over TLS"),
		key:      fileFlag(flags, "tls-key", "the key of --tls-cert"),
		clientCA: fileFlag(flags, "tls-client-ca", "the authority that signs clients' certificates, for mutual TLS"),
		rules:    fileFlag(flags, "auth-file", "the access rules, in YAML: tokens, issuers of JWTs and grants"),
	}
	flags.BoolVar(&f.insecure, "insecure", false, "allow a --listen address that other machines can reach, with no authentication")
	flags.BoolVar(&f.allowPlaintextTokens, allowPlaintextFlag, false, "allow --auth-file without TLS off loopback, as behind a proxy that ends TLS")
	return f
}

// apply checks the flags against each other and config's address, and puts them in config.
func (f *accessFlags) apply(config *server.Config) error {
	config.TLSCertFile, config.TLSKeyFile = f.cert.Get(), f.key.Get()
	config.TLSClientCAFile, config.AuthFile = f.clientCA.Get(), f.rules.Get()
	config.AllowPlaintextTokens = f.allowPlaintextTokens
	switch {
	case config.TLSCertFile != "" && config.TLSKeyFile == "":
		return errors.New("--tls-cert needs --tls-key too")
	case config.TLSKeyFile != "" && config.TLSCertFile == "":
		return errors.New("--tls-key needs --tls-cert too")
	case config.TLSClientCAFile != "" && config.TLSCertFile == "":
		return errors.New("--tls-client-ca needs --tls-cert and --tls-key too")
	case config.AuthFile == "" && config.TLSClientCAFile == "" && !f.insecure && !peer.IsLoopback(config.Listen):
		return fmt.Errorf("%s is not a loopback address, so anyone who can reach it could read and delete everything; "+
			"add --auth-file or --tls-client-ca to check who calls, or --insecure to allow that", config.Listen)
	case config.AuthFile != "" && config.TLSCertFile == "" && !f.allowPlaintextTokens && !peer.IsLoopback(config.Listen):
		return fmt.Errorf("%s is not a loopback address, so tokens would travel in the clear; "+
			"add --tls-cert and --tls-key, or --%s if a proxy ends TLS", config.Listen, allowPlaintextFlag)
	}
	return nil
}
