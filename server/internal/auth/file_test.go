package auth

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/reload"
)

const cleanRules = `tokens:
  - name: ops
    file: secret
    expires: 2099-06-30
grants:
  - to: ["token:ops"]
    allow: [admin]
    cluster: true
`

func TestRulesAreTheSameHoweverTheyWereSaved(t *testing.T) {
	with := func(old, replacement string) string { return strings.Replace(cleanRules, old, replacement, 1) }
	home := t.TempDir()
	t.Setenv("HOME", home)
	must(0, os.WriteFile(filepath.Join(home, "ops.token"), []byte(aSecret), 0o600))
	for name, saved := range map[string]string{
		"clean":                           cleanRules,
		"a date in quotes":                with("2099-06-30", `"2099-06-30"`),
		"a time with a space":             with("2099-06-30", "2099-06-30 02:00 +02:00"),
		"yes":                             with("true", "yes"),
		"true in quotes":                  with("true", `"true"`),
		"a capital":                       with("admin", "Admin"),
		"a closing ---":                   "---\n" + cleanRules + "---\n",
		"a byte-order mark and CRLF":      "\ufeff" + strings.ReplaceAll(cleanRules, "\n", "\r\n"),
		"UTF-16":                          must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(cleanRules)),
		"a no-break space after a name":   with("name: ops", "name: ops\u00a0"),
		"a zero-width space after a path": with("file: secret", "file: secret\u200b"),
		"a token that was pasted":         with("file: secret", "file: pasted"),
		"the home folder":                 with("file: secret", "file: ~/ops.token"),
		"an empty section":                "issuers:\n" + cleanRules,
		"a merge":                         with("    cluster: true", "    <<: {cluster: true}"),
	} {
		a, err := open(t, saved, "pasted", "\u200b"+aSecret+"\u200b\r\n")
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		caller, err := withHeader(a, "Bearer "+aSecret)
		if err != nil || caller.Name != "token:ops" || caller.OnCluster(Admin) != nil || !caller.expires.Equal(time.Date(2099, 6, 30, 0, 0, 0, 0, time.UTC)) {
			t.Errorf("%s: got %+v and %v", name, caller, err)
		}
	}
}

func TestRulesThatWouldNotDoAsTheySeemToAreRefused(t *testing.T) {
	for _, c := range []struct{ old, replacement, want string }{
		{"name: ops", "name: o\u200bps", "line 2: it has a zero-width space"},
		{"token:ops", "token:ops\u00a0", "line 6: it has a no-break space"},
		{"token:ops", "token:opps", `grant 1: entry 1 of its to names the token "opps", which is not defined`},
		{"token:ops", "token:" + aSecret, "entry 1 of its to names a token that is not defined"},
		{"2099-06-30", "01/02/2099", "line 4: where the year comes last, the day and the month may be either way round"},
		{"true", "maybe", "line 8: use true or false"},
		{"file: secret", "file: broken", "token 1: its file: it has a soft hyphen"},
	} {
		_, err := open(t, strings.Replace(cleanRules, c.old, c.replacement, 1), "broken", aSecret+"\u00ad"+aSecret)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), aSecret[:6]) {
			t.Errorf("%q: got %v, want %q", c.replacement, err, c.want)
		}
	}
}

// Rules that fail to load leave the old ones in force, which must not happen to a revocation.
func TestEveryWayToRevokeTakesEffect(t *testing.T) {
	const (
		tokens  = "tokens:\n  - {name: ops, file: ops.token}\n"
		issuers = "issuers:\n  - {issuer: login, audience: arus, secret-file: jwt.secret}\n"
		grants  = "grants:\n  - {to: [\"token:ops\", \"jwt:*\"], allow: [admin], cluster: true}\n"
		removed = "(removed)"
	)
	for name, c := range map[string]struct {
		file, text       string
		tokenOK, loginOK bool
		logs             string
	}{
		"remove a token's entry":   {"rules", "tokens:\n" + issuers + grants, false, true, "not defined"},
		"remove a token's file":    {"ops.token", removed, false, true, "token 1: its file cannot be read"},
		"empty a token's file":     {"ops.token", "\n", false, true, "token 1: its file is empty"},
		"remove an issuer's entry": {"rules", tokens + grants, true, false, "entry 2 of its to"},
		"remove an issuer's file":  {"jwt.secret", removed, true, false, "issuer 1: its file cannot be read"},
		"remove the last grant":    {"rules", tokens + issuers + "grants:\n", false, false, "no grants"},
		"save half of the rules":   {"rules", tokens, true, true, "stays in force"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := t.TempDir()
				save := func(file, text string) { must(0, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600)) }
				save("rules", tokens+issuers+grants)
				save("ops.token", "the-token-of-ops")
				save("jwt.secret", aSecret)
				var log strings.Builder
				a := must(New(filepath.Join(dir, "rules"), false, slog.New(slog.NewTextHandler(&log, nil))))
				isAdmin := func(token string) bool {
					caller, err := withHeader(a, "Bearer "+token)
					if err != nil && !errors.Is(err, errs.Unauthenticated) {
						t.Fatal(err)
					}
					return err == nil && caller.OnCluster(Admin) == nil
				}
				if !isAdmin("the-token-of-ops") || !isAdmin(signHMAC(nil)) {
					t.Fatal("a grant is missing from the start")
				}

				if c.text == removed {
					must(0, os.Remove(filepath.Join(dir, c.file)))
				} else {
					save(c.file, c.text)
				}
				time.Sleep(reload.Interval)
				tokenOK, loginOK := isAdmin("the-token-of-ops"), isAdmin(signHMAC(nil))
				if tokenOK != c.tokenOK || loginOK != c.loginOK || !strings.Contains(log.String(), c.logs) {
					t.Errorf("the token works: %v; the JWT works: %v; the log: %s", tokenOK, loginOK, &log)
				}
			})
		})
	}
}
