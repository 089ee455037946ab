// Package checksum reads checksums as people and publishers write them, and checks content against them. Its own form
// is an algorithm, a colon and lower-case hex. It imports nothing else of Drover's.
package checksum

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"regexp"
	"strings"
)

// MaxListBytes is how much of a checksum file is read.
const MaxListBytes = 1 << 20

var algorithms = map[string]func() hash.Hash{"md5": md5.New, "sha1": sha1.New, "sha256": sha256.New, "sha512": sha512.New}

// Parse takes either letter case, and a prefix that overrides algorithm. Empty text is no checksum.
func Parse(text, algorithm string) (string, error) {
	digits := strings.ToLower(strings.TrimSpace(text))
	if digits == "" {
		return "", nil
	}
	if prefix, rest, found := strings.Cut(digits, ":"); found {
		algorithm, digits = prefix, rest
	}
	begin, known := algorithms[algorithm]
	if !known {
		return "", errors.New("its prefix must be md5, sha1, sha256 or sha512")
	}
	if digest, err := hex.DecodeString(digits); err != nil || len(digest) != begin().Size() {
		return "", fmt.Errorf("a checksum of type %s is %d hex digits", algorithm, 2*begin().Size())
	}
	return algorithm + ":" + digits, nil
}

var (
	// taggedLine is BSD's form, which OVF manifests use too, and plainLine that of GNU's programs.
	taggedLine = regexp.MustCompile(`^(\w+) ?\((?:\./)?(.+)\) ?= ?([[:xdigit:]]+)$`)
	plainLine  = regexp.MustCompile(`^([[:xdigit:]]+)\s+\*?(?:\./)?(.+)$`)
)

// Lookup returns the strongest checksum that a checksum file gives for name, or nothing.
func Lookup(list []byte, name string) (best string) {
	consider := func(digits, algorithm string) {
		if sum, err := Parse(digits, algorithm); err == nil && len(sum) > len(best) {
			best = sum
		}
	}
	for line := range strings.Lines(strings.TrimPrefix(string(list), "\ufeff")) {
		line = strings.TrimSpace(line)
		if m := taggedLine.FindStringSubmatch(line); m != nil && m[2] == name {
			consider(m[3], strings.ToLower(m[1]))
		} else if m := plainLine.FindStringSubmatch(line); m != nil && m[2] == name {
			for algorithm := range algorithms {
				consider(m[1], algorithm)
			}
		}
	}
	return best
}

// Verifier is a writer that takes the SHA-256 of content, and checks it against a checksum.
type Verifier struct {
	algorithm, want string
	digest, check   hash.Hash
}

// NewVerifier takes a checksum in this package's form, or none.
func NewVerifier(sum string) (*Verifier, error) {
	sum, err := Parse(sum, "")
	if err != nil {
		return nil, fmt.Errorf("the checksum is malformed: %w", err)
	}
	v := &Verifier{digest: sha256.New()}
	v.algorithm, v.want, _ = strings.Cut(sum, ":")
	if v.check = v.digest; sum != "" && v.algorithm != "sha256" {
		v.check = algorithms[v.algorithm]()
	}
	return v, nil
}

func (v *Verifier) Write(p []byte) (int, error) {
	if v.check != v.digest {
		v.check.Write(p)
	}
	return v.digest.Write(p)
}

// Verify returns the SHA-256 of what was written, in this package's form.
func (v *Verifier) Verify() (string, error) {
	if got := hex.EncodeToString(v.check.Sum(nil)); v.want != "" && got != v.want {
		return "", fmt.Errorf("it has the %s checksum %s and not %s; fetch it again, or correct the checksum", v.algorithm, got, v.want)
	}
	return "sha256:" + hex.EncodeToString(v.digest.Sum(nil)), nil
}
