package certs

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io/fs"
	"strings"
	"testing"
	"time"
)

// A shelf has certificates under their names, and their keys under those and ".key".
type shelf map[string]string

func (s shelf) read(path string) ([]byte, error) {
	if text, ok := s[path]; ok {
		return []byte(text), nil
	}
	return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
}

// issue adds a certificate that may sign others, and serves clients only. It may be its own signer.
func (s shelf) issue(t *testing.T, name, signer string) {
	t.Helper()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	public, private, keyErr := ed25519.GenerateKey(nil)
	parent, parentErr := Pair(s.read, signer, signer+".key")
	if name == signer {
		parent.Leaf, parent.PrivateKey, parentErr = template, private, nil
	}
	der, signErr := x509.CreateCertificate(rand.Reader, template, parent.Leaf, public, parent.PrivateKey)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(keyErr, parentErr, signErr, err); err != nil {
		t.Fatal(err)
	}
	s[name] = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	s[name+".key"] = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}

func newShelf(t *testing.T) shelf {
	s := shelf{}
	for _, pair := range [][2]string{{"root", "root"}, {"middle", "root"}, {"sibling", "root"}, {"leaf", "middle"}, {"other", "other"}} {
		s.issue(t, pair[0], pair[1])
	}
	s["chain"], s["bundle"] = s["leaf"]+s["middle"], s["other"]+s["root"]
	s["from Windows"] = "\ufeff" + strings.ReplaceAll(s["root"], "\n", "\r\n")
	return s
}

func TestVerify(t *testing.T) {
	s := newShelf(t)
	for _, c := range []struct {
		own, authority string
		use            x509.ExtKeyUsage
		good           bool
	}{
		{"chain", "root", x509.ExtKeyUsageClientAuth, true},
		{"chain", "from Windows", x509.ExtKeyUsageClientAuth, true},
		{"chain", "root", x509.ExtKeyUsageServerAuth, false},
		{"chain", "other", x509.ExtKeyUsageClientAuth, false},
		{"leaf", "root", x509.ExtKeyUsageClientAuth, false},
	} {
		own, ownErr := Pair(s.read, c.own, "leaf.key")
		pool, err := Pool(s.read, c.authority)
		if err := errors.Join(ownErr, err); err != nil {
			t.Fatal(err)
		}
		if err := Verify(own, pool, c.use); (err == nil) != c.good {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestErrorsNameTheirFilesAndQuoteNoKey(t *testing.T) {
	s := newShelf(t)
	keyText := strings.Split(s["leaf.key"], "\n")[1]
	for _, files := range [][2]string{{"leaf", "root.key"}, {"leaf.key", "leaf"}, {"leaf", "absent"}} {
		if _, err := Pair(s.read, files[0], files[1]); err == nil || !strings.Contains(err.Error(), files[1]) || strings.Contains(err.Error(), keyText) {
			t.Errorf("%q: %v", files, err)
		}
	}
	for _, file := range []string{"leaf.key", "absent"} {
		if _, err := Pool(s.read, file); err == nil || !strings.Contains(err.Error(), file) || strings.Contains(err.Error(), keyText) {
			t.Errorf("%q: %v", file, err)
		}
	}
}

func TestOverlap(t *testing.T) {
	s := newShelf(t)
	for files, want := range map[[2]string]bool{
		{"root", "from Windows"}: true, {"root", "middle"}: true, {"bundle", "middle"}: true, {"root", "other"}: false, {"middle", "sibling"}: false,
	} {
		if Overlap(s.read, files[0], files[1]) != want || Overlap(s.read, files[1], files[0]) != want {
			t.Errorf("%q: want %v", files, want)
		}
	}
}
