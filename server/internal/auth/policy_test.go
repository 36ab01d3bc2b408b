package auth

import (
	"crypto/x509"
	"encoding/pem"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"testing"
)

func manualsExample() string {
	_, rest, _ := strings.Cut(string(must(os.ReadFile("../../../docs/guides/access.md"))), "```yaml\n")
	example, _, _ := strings.Cut(rest, "```")
	return example
}

func TestTheManualsExampleDoesAsItSays(t *testing.T) {
	t.Setenv("BILLING_TOKEN", "the-token-of-billing")
	a := must(open(t, manualsExample(), "ops.token", aSecret))
	ops, billing := must(withHeader(a, "Bearer "+aSecret)), must(withHeader(a, "Bearer the-token-of-billing"))
	if ops.OnCluster(Admin) != nil || billing.ReadsAll("orders.eu") != nil || billing.OnGroup(Consume, "billing") != nil {
		t.Error("a grant is missing")
	}
	if billing.OnTopic(Produce, "orders") == nil || billing.OnCluster(Any) == nil {
		t.Error("billing has too much")
	}
}

func grantWith(fields string) string {
	return "grants: [{to: [anyone], allow: [consume], " + fields + "}]"
}
func tokenWith(fields string) string { return someRule + "tokens: [{" + fields + "}]" }
func issuerWith(fields string) string {
	return someRule + "issuers: [{issuer: login, audience: arus, " + fields + "}]"
}

// mistakes are files, and what their errors must say.
var mistakes = map[string]string{
	"":                           "no grants",
	"grants: []":                 "no grants",
	aSecret:                      "line 1",
	someRule + "---\n" + aSecret: "second YAML document",
	someRule + someRule:          "already defined",
	someRule + "grant: []":       "line 2: field grant not found",
	"grants: [~]":                "line 1: a value is missing",
	"grants:\n\t- x":             "line 2",

	grantWith("topics: [*]"):                                                 "needs quotes",
	grantWith("topics: [t], key: {sub}"):                                     "needs quotes",
	grantWith("topics: [t], key: "):                                          "a value is missing",
	grantWith("topics: [t], route: null"):                                    "a value is missing",
	grantWith("topics: [t], claims: ~"):                                      "a value is missing",
	grantWith("topics: [t], keys: a"):                                        "field keys not found",
	grantWith("topics: t"):                                                   "line 1",
	grantWith("topics: []"):                                                  "grant 1: it needs to, allow",
	grantWith(`topics: ["a*b"]`):                                             "neither a name nor a prefix",
	grantWith(`groups: [""]`):                                                "neither a name nor a prefix",
	grantWith("cluster: true"):                                               "only admin or monitor",
	grantWith("topics: [t], groups: [g], key: a"):                            "name no group",
	grantWith(`topics: [t], route: "a*"`):                                    "grant 1",
	"grants: [{to: [anyone], topics: [t]}]":                                  "it needs to, allow",
	"grants: [{allow: [admin], topics: [t]}]":                                "it needs to, allow",
	"grants: [{to: [anyone], allow: [read]}]":                                `"read", which is not produce`,
	`grants: [{to: ["*"]}]`:                                                  "must be anyone",
	`grants: [{to: ["jwt:ann"], allow: [admin], cluster: true}]`:             "one of token, cert,",
	`grants: [{to: ["token:"]}]`:                                             "must be anyone",
	`grants: [{to: ["token:*a"]}]`:                                           "may end in *",
	`grants: [{to: [` + aSecret + `]}]`:                                      "must be anyone",
	"grants: [{to: [anyone], allow: [admin, consume], topics: [t], key: a}]": "consume alone",

	tokenWith("file: secret"):                                   "token 1: it needs a name",
	tokenWith("name: a"):                                        "one of file, env and sha256",
	tokenWith("name: a, file: secret, env: A"):                  "one of file, env and sha256",
	tokenWith("name: a, file: short"):                           "under 16 bytes",
	tokenWith("name: a, file: " + aSecret):                      "its file cannot be read",
	tokenWith("name: a, env: " + aSecret):                       "its variable",
	tokenWith("name: a, sha256: " + aSecret):                    "64 hexadecimal digits",
	tokenWith("name: a, token: " + aSecret):                     "field token not found",
	tokenWith("name: a, " + aSecret):                            "line 2",
	tokenWith("name: a, file: secret, expires: " + aSecret):     "time",
	tokenWith("name: a, file: secret}, {name: b, file: secret"): `token 2: it is the same as the one named "a"`,
	someRule + "tokens: [" + aSecret + "]":                      "line 2",
	someRule + "tokens: [*" + aSecret + "]":                     "anchor",

	issuerWith("secret: " + aSecret):                                         "field secret not found",
	issuerWith("secret-env: " + aSecret):                                     "issuer 1: its variable",
	issuerWith("secret-file: short"):                                         "under 32 bytes",
	issuerWith("key-file: " + aSecret):                                       "issuer 1",
	issuerWith("key-file: secret"):                                           "no public key",
	issuerWith("key-file: private"):                                          "openssl pkey -pubout",
	issuerWith("key-file: private, secret-env: A"):                           "only one of",
	issuerWith("name: token, secret-file: secret"):                           "is taken",
	issuerWith("name: 'a:b', secret-file: secret"):                           "colon",
	issuerWith("name: a"):                                                    "must be an https URL",
	someRule + "issuers: [{issuer: login}]":                                  "an audience",
	someRule + "issuers: [{issuer: 'http://login.example', audience: arus}]": "must be an https URL",
	issuerWith("secret-file: secret}, {name: b, issuer: login, audience: b, secret-file: secret"): "issuer 2: its name or its issuer is taken",
}

func TestAMistakeGetsAClearErrorThatQuotesNoSecret(t *testing.T) {
	private := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(newKey()))}))
	for rules, want := range mistakes {
		_, err := open(t, rules, "short", aSecret[:15], "private", private)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), aSecret[:6]) || strings.Contains(err.Error(), "auth.") {
			t.Errorf("%s\ngot %v, want %q", rules, err, want)
		}
	}
}

// FuzzRules checks that no file panics or shows a secret, and that a grant with a key or a route always filters.
func FuzzRules(f *testing.F) {
	f.Add(manualsExample())
	f.Add(hmacIssuer + grantWith(`topics: ["t*"], claims: {a.b: c}, route: "{principal}.#", key: "{sub}"`))
	for rules := range mistakes {
		f.Add(rules)
	}
	const hidden = "only-ever-in-the-files-that-the-rules-name"
	f.Fuzz(func(t *testing.T, rules string) {
		a := must(New("", false, slog.New(slog.DiscardHandler)))
		p, err := a.load(func(path string) ([]byte, error) {
			switch path {
			case "rules":
				return []byte(rules), nil
			case "secret", "ops.token":
				return []byte(hidden), nil
			}
			return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
		}, "rules")
		if err != nil {
			if strings.Contains(err.Error(), hidden) && !strings.Contains(rules, hidden) {
				t.Fatal(err)
			}
			return
		}
		for _, r := range p.rules {
			for _, id := range []identity{{}, {kind: "jwt", name: "ann", claims: claims{"sub": "#", "a": claims{"b": "c"}}}} {
				if g, applies := r.grantTo(id); applies && (g.filter == nil) != (r.Key == nil && r.Route == nil) {
					t.Fatalf("%+v gives %+v", r, g)
				}
			}
		}
	})
}
