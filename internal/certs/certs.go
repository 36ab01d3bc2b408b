// Package certs reads and checks certificates and keys in PEM files, with errors that name the file. Of this module it
// calls only input.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/arusmq/arus/internal/input"
)

// joinedBlocks matches the seam between two concatenated files, when the first did not end in a line break.
var joinedBlocks = regexp.MustCompile(`-----\x{feff}?-----BEGIN `)

// PEM reads a file with read, and returns it as encoding/pem needs it: in UTF-8, with each line trimmed. It fails if a
// block is damaged, because encoding/pem would skip that block silently.
func PEM(read func(string) ([]byte, error), path string) ([]byte, error) {
	saved, err := read(path)
	if err != nil {
		return nil, err
	}
	saved, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	if err != nil {
		return nil, err
	}
	text := joinedBlocks.ReplaceAllString(string(saved), "-----\n-----BEGIN ")

	var data []byte
	begun := 0
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		line = input.Trim(line)
		if strings.HasPrefix(line, "-----BEGIN ") {
			begun++
		}
		data = append(data, line+"\n"...)
	}
	whole := 0
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		whole++
	}
	if whole < begun {
		return nil, fmt.Errorf("%s has a damaged PEM block: only %d of %d can be read; copy it again, with its line breaks", path, whole, begun)
	}
	return data, nil
}

// Pair reads a certificate and its key.
func Pair(read func(string) ([]byte, error), certFile, keyFile string) (pair tls.Certificate, err error) {
	certificate, certErr := PEM(read, certFile)
	key, keyErr := PEM(read, keyFile)
	if err = errors.Join(certErr, keyErr); err == nil {
		pair, err = tls.X509KeyPair(certificate, key)
	}
	if err != nil {
		return pair, fmt.Errorf("reading the certificate %s and its key %s: %w", certFile, keyFile, err)
	}
	return pair, nil
}

// Authorities reads the certificates in a file, of which there must be one at least.
func Authorities(read func(string) ([]byte, error), path string) ([]*x509.Certificate, error) {
	data, err := PEM(read, path)
	if err != nil {
		return nil, fmt.Errorf("reading the certificate authority: %w", err)
	}
	var all []*x509.Certificate
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		// Certificates that Go cannot parse are skipped. A system's bundle may have some, and the others must still be
		// used.
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err == nil && block.Type == "CERTIFICATE" {
			all = append(all, certificate)
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s has no certificate in PEM form", path)
	}
	return all, nil
}

// Pool returns the certificates that Authorities reads, as a pool for crypto/tls.
func Pool(read func(string) ([]byte, error), path string) (*x509.CertPool, error) {
	authorities, err := Authorities(read, path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	for _, authority := range authorities {
		pool.AddCert(authority)
	}
	return pool, nil
}

// Verify returns an error unless own chains to one of the authorities and is valid for the given key usage.
func Verify(own tls.Certificate, authorities *x509.CertPool, use x509.ExtKeyUsage) error {
	chain := x509.NewCertPool()
	for _, der := range own.Certificate[1:] {
		certificate, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		chain.AddCert(certificate)
	}
	_, err := own.Leaf.Verify(x509.VerifyOptions{Roots: authorities, Intermediates: chain, KeyUsages: []x509.ExtKeyUsage{use}})
	return err
}

// Overlap reports whether two files of certificate authorities share a public key, or an authority in one file has
// signed an authority in the other.
func Overlap(read func(string) ([]byte, error), pathA, pathB string) bool {
	inA, _ := Authorities(read, pathA) // The error is ignored here, because Pool reports it.
	inB, _ := Authorities(read, pathB)
	for _, a := range inA {
		for _, b := range inB {
			if bytes.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo) || a.CheckSignatureFrom(b) == nil || b.CheckSignatureFrom(a) == nil {
				return true
			}
		}
	}
	return false
}
