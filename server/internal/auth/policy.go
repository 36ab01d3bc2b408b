package auth

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/arusmq/arus/internal/reload"
	"github.com/arusmq/arus/internal/secret"
)

// The kinds of principal that are not an issuer's.
const (
	tokenKind = "token"
	certKind  = "cert"
)

const minTokenBytes = 16

// A policy is one version of the file. It is never changed.
type policy struct {
	tokens  map[[sha256.Size]byte]identity
	issuers map[string]*issuer // by their iss claim
	rules   []*rule
	life    context.Context // ends when it is replaced
}

func (p *policy) grantsOf(id identity) (grants []grant) {
	for _, r := range p.rules {
		if g, applies := r.grantTo(id); applies {
			grants = append(grants, g)
		}
	}
	return grants
}

// rulesFile is the file's form. It has no field for a secret, so it may be shared and kept in version control.
type rulesFile struct {
	Tokens  []tokenEntry
	Issuers []issuerEntry
	Grants  []*rule
}

type tokenEntry struct {
	Name, File, Env, SHA256 string
	Expires                 time.Time
}

// A loader reads the files that one names, from its folder.
type loader struct {
	read reload.ReadFile
	dir  string
}

// file and secret quote no name in an error, since a likely slip is to put a secret itself there.
func (l loader) file(path string) ([]byte, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(l.dir, path)
	}
	data, err := l.read(path)
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("its file cannot be read: %w", unreadable.Err)
	}
	return data, err
}

func (l loader) secret(file, variable string, minBytes int) (text string, err error) {
	data, source := []byte(os.Getenv(variable)), "its variable"
	if file != "" {
		if data, err = l.file(file); err != nil {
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

// revealing is what YAML's errors show of the file, which could be a secret in the wrong place, and of Go's types.
var revealing = regexp.MustCompile("`[^`]*`|\"[^\"]*\"|'[^']{2,}'| (in type|into) [^ ]+|[^ ]{16,}")

func parse(data []byte) (file rulesFile, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err = decoder.Decode(&file); err == nil && !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF) {
		return file, errors.New("the file has a second YAML document")
	}
	var tree yaml.Node
	switch {
	case errors.As(err, new(*time.ParseError)):
		return file, errors.New("a token's expires must be a date such as 2027-06-30, or an RFC 3339 time")
	case err != nil && !errors.Is(err, io.EOF):
		cause := strings.Join(strings.Fields(revealing.ReplaceAllString(err.Error(), "")), " ")
		return file, fmt.Errorf(`%s; indent with spaces; a list needs brackets, and a value with a star or braces needs quotes, as in "*" and "{sub}"`, cause)
	case len(file.Grants) == 0:
		return file, errors.New("the file has no grants, so nobody could do anything")
	}
	return file, cmp.Or(yaml.Unmarshal(data, &tree), checkFilled(&tree))
}

// checkFilled fails if a setting has no value. Taking it as unset would have a grant with a blank key show every record.
func checkFilled(node *yaml.Node) (err error) {
	if node.Tag == "!!null" {
		return fmt.Errorf("line %d: a value is missing; give one, or leave the setting out", node.Line)
	}
	for _, child := range node.Content {
		err = cmp.Or(err, checkFilled(child))
	}
	return err
}

func (a *Authority) build(file rulesFile, l loader) (*policy, error) {
	p := &policy{tokens: map[[sha256.Size]byte]identity{}, issuers: map[string]*issuer{}, rules: file.Grants}
	for i, entry := range file.Tokens {
		if err := p.addToken(entry, l); err != nil {
			return nil, fmt.Errorf("token %d: %w", i+1, err)
		}
	}
	kinds := []string{tokenKind, certKind}
	for i, entry := range file.Issuers {
		is, err := a.newIssuer(entry, l)
		if err == nil && (slices.Contains(kinds, is.name) || p.issuers[entry.Issuer] != nil) {
			err = errors.New("its name or its issuer is taken; give each its own")
		}
		if err != nil {
			return nil, fmt.Errorf("issuer %d: %w", i+1, err)
		}
		p.issuers[entry.Issuer], kinds = is, append(kinds, is.name)
	}
	for i, r := range p.rules {
		if err := r.check(kinds); err != nil {
			return nil, fmt.Errorf("grant %d: %w", i+1, err)
		}
	}
	return p, nil
}

// addToken adds a token. Several may have one name, as while one replaces another.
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
	p.tokens[sum] = identity{kind: tokenKind, name: entry.Name, expires: entry.Expires}
	return nil
}

// count returns how many of some settings are given.
func count(settings ...string) int {
	return len(slices.DeleteFunc(settings, func(s string) bool { return s == "" }))
}
