package auth

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/arusmq/arus/internal/input"
	"github.com/arusmq/arus/internal/reload"
	"github.com/arusmq/arus/internal/secret"
)

// The built-in kinds of principal. Every other kind is the name of a JWT issuer.
const (
	tokenKind = "token"
	certKind  = "cert"
)

const minTokenBytes = 16

// A policy is one version of the rules file. It is never changed.
type policy struct {
	tokens  map[[sha256.Size]byte]identity
	issuers map[string]*issuer // by their iss claim
	rules   []*rule
	life    context.Context // ends when it is replaced
	retire  context.CancelFunc
	// successor is the policy that replaced it. It is set before life ends.
	successor *policy
	// omitted lists why some entries of the file have no effect: they refer to something that is gone. A broker does
	// not start with such entries. A running broker applies the rest of the file, because removing a secret is how it
	// is revoked.
	omitted []error
}

func (p *policy) grantsOf(id identity) (grants []grant) {
	for _, r := range p.rules {
		if g, applies := r.grantTo(id); applies {
			grants = append(grants, g)
		}
	}
	return grants
}

// A loader reads the files that the rules file names, relative to its folder.
type loader struct {
	read reload.ReadFile
	dir  string
}

// file reads a file that the rules name. Neither it nor the method secret quotes the name in an error, because a likely
// mistake is to write the secret itself in place of the name.
func (l loader) file(path string) ([]byte, error) {
	if strings.HasPrefix(path, "~/") {
		expanded, err := input.Path(path)
		if err != nil {
			return nil, fmt.Errorf("its file: %w", err)
		}
		path = expanded
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(l.dir, path)
	}
	data, err := l.read(path)
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("its file cannot be read: %w", unreadable.Err)
	}
	if err == nil && input.Trim(string(data)) == "" {
		return nil, errEmptyFile
	}
	return data, err
}

var errEmptyFile = errors.New("its file is empty")

// isWithdrawn reports whether an entry failed because its file was removed or emptied.
func isWithdrawn(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errEmptyFile)
}

func (l loader) secret(file, variable string, minBytes int) (text string, err error) {
	data, source := []byte(os.Getenv(variable)), "its variable"
	if file != "" {
		data, err = l.file(file)
		if err != nil {
			return "", err
		}
		source = "its file"
	}
	text, err = secret.Read(bytes.NewReader(data))
	switch {
	case err != nil:
		return "", fmt.Errorf("%s: %w", source, err)
	case len(text) < minBytes:
		return "", fmt.Errorf("%s has under %d bytes, too few for a secret; make one with `openssl rand -hex 32`", source, minBytes)
	}
	return text, nil
}

func (a *Authority) load(read reload.ReadFile, path string) (*policy, error) {
	data, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("reading the access rules: %w", err)
	}
	file, err := parse(data)
	var p *policy
	if err == nil {
		p, err = a.build(file, loader{read, filepath.Dir(path)})
	}
	if err != nil {
		return nil, fmt.Errorf("the access rules in %s: %w", path, err)
	}
	return p, nil
}

func (a *Authority) build(file rulesFile, l loader) (*policy, error) {
	p := &policy{tokens: map[[sha256.Size]byte]identity{}, issuers: map[string]*issuer{}, rules: file.Grants}
	defined := principals{kinds: []string{tokenKind, certKind}}
	for i, entry := range file.Tokens {
		defined.tokens = append(defined.tokens, entry.Name)
		err := p.addToken(entry, l)
		if isWithdrawn(err) {
			p.omitted = append(p.omitted, fmt.Errorf("token %d: %w", i+1, err))
		} else if err != nil {
			return nil, fmt.Errorf("token %d: %w", i+1, err)
		}
	}
	for i, entry := range file.Issuers {
		is, err := a.newIssuer(entry, l)
		switch {
		case isWithdrawn(err):
			p.omitted = append(p.omitted, fmt.Errorf("issuer %d: %w", i+1, err))
		case err != nil:
			return nil, fmt.Errorf("issuer %d: %w", i+1, err)
		case slices.Contains(defined.kinds, is.name) || p.issuers[entry.Issuer] != nil:
			return nil, fmt.Errorf("issuer %d: its name or its issuer is taken; give each its own", i+1)
		default:
			p.issuers[entry.Issuer] = is
		}
		defined.kinds = append(defined.kinds, is.name)
	}
	for i, r := range p.rules {
		if err := r.check(defined.kinds); err != nil {
			return nil, fmt.Errorf("grant %d: %w", i+1, err)
		}
		if err := r.checkDefined(defined); err != nil {
			p.omitted = append(p.omitted, fmt.Errorf("grant %d: %w", i+1, err))
		}
	}
	if len(p.rules) == 0 {
		p.omitted = append(p.omitted, errNoGrants)
	}
	return p, nil
}

// addToken adds a token. Several tokens can share a name, as when a new token is replacing an old one.
func (p *policy) addToken(entry tokenEntry, l loader) error {
	if entry.Name == "" || count(entry.File, entry.Env, entry.SHA256) != 1 {
		return errors.New("it needs a name, and one of file, env and sha256")
	}
	var sum [sha256.Size]byte
	if entry.SHA256 == "" {
		token, err := l.secret(entry.File, entry.Env, minTokenBytes)
		if err != nil {
			return err
		}
		sum = sha256.Sum256([]byte(token))
	} else if given, err := hex.DecodeString(entry.SHA256); err != nil || len(given) != len(sum) {
		return errors.New("its sha256 must be 64 hexadecimal digits")
	} else {
		sum = [sha256.Size]byte(given)
	}
	if other, taken := p.tokens[sum]; taken {
		return fmt.Errorf("it is the same as the one named %.64q", other.name)
	}
	p.tokens[sum] = identity{kind: tokenKind, name: entry.Name, expires: time.Time(entry.Expires)}
	return nil
}

// count returns how many of some settings are given.
func count(settings ...string) int {
	return len(slices.DeleteFunc(settings, func(s string) bool { return s == "" }))
}
