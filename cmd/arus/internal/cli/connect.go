package cli

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/settings"
	"github.com/arusmq/arus/internal/certs"
	"github.com/arusmq/arus/internal/reload"
	"github.com/arusmq/arus/internal/secret"
)

// credentialSettings are the global flags with which a command and a broker authenticate each other.
var credentialSettings = []string{"token-file", "ca", "cert", "key-file"}

// allowPlaintextFlag is a flag of every client command, and of serve.
const allowPlaintextFlag = "allow-plaintext-tokens"

// connectFlags say which broker to talk to, and how.
type connectFlags struct {
	servers                  *flagval.Value[[]string]
	tokenFile, ca, cert, key *flagval.Value[string]
	allowPlaintextTokens     bool
}

func declareConnectFlags(flags *pflag.FlagSet) *connectFlags {
	f := &connectFlags{
		servers:   flagval.New("ADDR[,ADDR...]", arus.DefaultServer, flagval.Items),
		tokenFile: fileFlag(flags, "token-file", "holds the token to show the broker; also ARUS_TOKEN_FILE, or the token in "+settings.Token),
		ca:        fileFlag(flags, "ca", "use TLS, and trust this PEM authority and not the system's; also ARUS_CA"),
		cert:      fileFlag(flags, "cert", "use TLS, and show the broker this PEM certificate; also ARUS_CERT"),
		key:       fileFlag(flags, "key-file", "the key of --cert; also ARUS_KEY_FILE"),
	}
	flags.Var(f.servers, "server", "the broker to talk to, as HOST:PORT or https://HOST:PORT; also ARUS_SERVER")
	flags.BoolVar(&f.allowPlaintextTokens, allowPlaintextFlag, false, "send the token without TLS even off loopback; also ARUS_ALLOW_PLAINTEXT_TOKENS")
	return f
}

// clientConfig reads the files that the flags name. Call it once, since they may be pipes.
func (f *connectFlags) clientConfig(log *slog.Logger) (config arus.Config, err error) {
	config = arus.Config{Servers: f.servers.Get(), AllowPlaintextTokens: f.allowPlaintextTokens, Logger: log}
	if config.Token, err = f.token(); err != nil {
		return config, err
	}
	config.TLS, err = f.tls(log)
	return config, err
}

// token returns the token source that the flags or variables give, or nil if there is none. No error quotes the file's
// name, in case the token was given as the name by mistake.
func (f *connectFlags) token() (arus.TokenSource, error) {
	path, text := f.tokenFile.Get(), os.Getenv(settings.Token)
	switch {
	case path == "" && text == "":
		return nil, nil
	case path == "":
		token, err := secret.Read(strings.NewReader(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", settings.Token, err)
		}
		return arus.StaticToken(token), nil
	case text != "" && !settings.OnCommandLine("token-file", path):
		return nil, errors.New(settings.Token + " and ARUS_TOKEN_FILE are both set; keep one")
	}
	token, err := secret.ReadFile(path)
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("--token-file: %w; name a file that holds the token, or put the token in %s", unreadable.Err, settings.Token)
	} else if err != nil {
		return nil, fmt.Errorf("--token-file: %w", err)
	}
	if !isRegular(path) {
		return arus.StaticToken(token), nil
	}
	return arus.TokenFile(path), nil
}

// isRegular reports whether path is a regular file. Unlike a pipe, such a file can be read more than once.
func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// tls returns the client's TLS settings, or nil for cleartext. The settings also apply to the addresses that brokers
// advertise, which have no scheme.
func (f *connectFlags) tls(log *slog.Logger) (config *tls.Config, err error) {
	ca, cert, key := f.ca.Get(), f.cert.Get(), f.key.Get()
	https := slices.ContainsFunc(f.servers.Get(), func(s string) bool { return strings.HasPrefix(strings.ToLower(s), "https://") })
	switch {
	case (cert == "") != (key == ""):
		return nil, errors.New("--cert and --key-file go together; give both, even if they are one file")
	case ca == "" && cert == "" && !https:
		return nil, nil
	}
	config = &tls.Config{}
	if ca != "" {
		if config.RootCAs, err = certs.Pool(os.ReadFile, ca); err != nil {
			return nil, fmt.Errorf("--ca: %w", err)
		}
	}
	if cert == "" {
		return config, nil
	}
	own, err := reload.New("the client certificate", log, func(read reload.ReadFile) (*tls.Certificate, error) {
		pair, err := certs.Pair(read, cert, key)
		return &pair, err
	})
	if err != nil {
		return nil, err
	}
	if isRegular(cert) && isRegular(key) {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own.Get(), nil }
	} else {
		config.Certificates = []tls.Certificate{*own.Get()}
	}
	return config, nil
}

// nextStep returns a hint that names the flags which would fix err. The client library cannot know those flags.
func (f *connectFlags) nextStep(err error) string {
	anonymous := f.tokenFile.Get()+os.Getenv(settings.Token)+f.cert.Get() == ""
	switch {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "; --ca names an authority"
	case errors.Is(err, arus.ErrUnauthenticated) && anonymous:
		return "; give a token with --token-file or " + settings.Token + ", or a certificate with --cert and --key-file"
	}
	return ""
}

// isDenied reports whether a call lacked a grant. For a caller with no credentials, the broker reports that as
// unauthenticated.
func isDenied(err error) bool {
	return errors.Is(err, arus.ErrForbidden) || errors.Is(err, arus.ErrUnauthenticated)
}
