package check

import "testing"

// soundTransactions has a commit, an abort, a commit in doubt that an opening settles, and a holder that is fenced.
const soundTransactions = `
opened p epoch:1
last-committed p epoch:1 id:0
adding p epoch:1 id:1 =a
adding p epoch:1 id:1 =b
committing p id:1
did-commit p id:1
got live inputs/0/0 =a
adding p epoch:1 id:2 =aborted
did-abort p id:2
adding p epoch:1 id:1 =late
committing p id:2
did-abort p id:2
adding p epoch:1 id:3 =c
committing p id:3
in-doubt p id:3
opened p epoch:2
last-committed p epoch:2 id:3
adding p epoch:2 id:4 =fenced
opened p epoch:3
last-committed p epoch:3 id:3
committing p id:4
in-doubt p id:4
emitting w #g <a =dropped "fails
emitting w #g <a =retried
emitting w #g <a =out
drained run #g
got one inputs/0/0 =a
got one ledger/0/0 =b
got one ledger/0/2 =c
got one outputs/0/1 =out
got-all one
`

func TestTheRulesOfTransactions(t *testing.T) {
	const end, b, c, out = "got-all one", "got one ledger/0/0 =b\n", "got one ledger/0/2 =c\n", "got one outputs/0/1 =out\n"
	checkChanges(t, soundTransactions, map[string]change{
		"nothing":                        {},
		"an aborted record":              {c, "got one ledger/0/1 =aborted\n" + c, []Kind{AbortedRead}},
		"a record before its commit":     {"committing p id:1", "got early ledger/0/0 =b\ncommitting p id:1", []Kind{AbortedRead}},
		"an aborted input":               {"drained", "emitting w #g <aborted =x\ndrained", []Kind{AbortedRead}},
		"a record that nobody sent":      {c, c + "got one ledger/0/3 =z\n", []Kind{Invented}},
		"a record twice":                 {c, c + "got one ledger/0/3 =c\n", []Kind{Duplicate}},
		"a late record":                  {c, c + "got one ledger/0/3 =late\n", []Kind{LateRecord}},
		"a fenced record":                {c, c + "got one ledger/0/3 =fenced\n", []Kind{FencedWrite, WrongCheckpoint}},
		"a fenced commit":                {"in-doubt p id:4", "did-commit p id:4", []Kind{FencedWrite, TransactionLost}},
		"a commit answered after fences": {end, end + "\ncommitting p id:3\ndid-commit p id:3", nil},
		"half of a transaction":          {b, "", []Kind{Torn}},
		"a lost transaction":             {"did-abort p id:2\nadding p epoch:1 id:1 =late\ncommitting p id:2\ndid-abort", "committing p id:2\ndid-commit", []Kind{TransactionLost}},
		"a late commit that succeeds":    {"committing p id:2\ndid-abort", "committing p id:2\ndid-commit", []Kind{TwoOutcomes, TransactionLost}},
		"a late abort that succeeds":     {end, end + "\ndid-abort p id:1", []Kind{TwoOutcomes, AbortedRead}},
		"a checkpoint that is behind":    {"last-committed p epoch:3 id:3", "last-committed p epoch:3 id:1", []Kind{WrongCheckpoint}},
		"a checkpoint that is ahead":     {c, "", []Kind{WrongCheckpoint}},
		"a reader that skips":            {end, end + "\ngot two ledger/0/2 =c", []Kind{ReadersDiffer}},
		"a reader that repeats":          {end, end + "\ngot live inputs/0/0 =a", []Kind{ReadersDiffer}},
		"a reader that ends early":       {end, end + "\ngot-all live", []Kind{ReadersDiffer}},
		"two outputs":                    {out, "got one outputs/0/0 =retried\n" + out, []Kind{OutputTwice}},
		"no output":                      {out, "", []Kind{OutputMissing}},
		"a failed handler's output":      {out, "got one outputs/0/0 =dropped\n", []Kind{FailedOutput}},
		"a run with no final log":        {c + out + end, "", nil},
	})
}
