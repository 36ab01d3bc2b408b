package check

import "testing"

// soundOperations is a history of operations with no fault. Besides the fields of sound, an event may have
// a route as ~route, a topic's id as ^id, a text as "text, and the word redriven.
// The key k belongs in partition 2 of 6.
const soundOperations = `
bound run #seeks events/0/0
bound run #redrives events/0/0
bound run #unbinds events/0/0
bound run #remakes remade/0/0
publishing p events/0/0 =a
published p events/0/0 =a ~eu.paid ^e
publishing p events/0/0 =b
published p events/0/1 =b ~eu.fr.paid ^e
publishing p events/0/0 =c
published p events/0/2 =c ~eu.new ^e
handled m #unbinds =a ~eu.paid
unbound run #unbinds
handled m #unbinds =c ~eu.new
bindings run #unbinds
publishing p events/0/0 =d
published p events/0/3 =d ~eu.new ^e

handled m #seeks =a ~eu.paid
handled m #seeks =c ~eu.new
handled m #seeks =d ~eu.new
committed run #seeks events/0/4
seeking run #seeks events/0/0 id:1
sought run events/0/4 id:1
handled again #seeks =a ~eu.paid
seeking run #seeks events/0/3 id:2
sought run events/0/2 id:2 "forward
committed run #seeks events/0/3
handled again #seeks =d ~eu.new
caught-up run #seeks ^e

handled m #redrives =a ~eu.paid
gave-up m #redrives =c ~eu.new
handled m #redrives =d ~eu.new
redriving run #redrives =c id:0
redriven run #redrives =c id:0
gave-up m #redrives =c ~eu.new redriven
remains run #redrives =c id:1
caught-up run #redrives ^e

published p remade/0/0 =old ~eu.paid ^r1
bindings run #remakes "remade:eu.*
published p remade/0/0 =new ~eu.paid ^r2
handled m #remakes =new ~eu.paid
caught-up run #remakes ^r2

publishing one grown/0/0 =before
grown run grown/0/0 count:6
published one grown/0/0 =before
publishing one grown/0/0 =after
published one grown/2/0 =after
counted one grown/0/0 count:6
read-all one grown/0/0 count:2

restored two
set-aside two
`

func TestEachKindIsFoundInOperationsAndNothingElse(t *testing.T) {
	const end = "set-aside two"
	checkChanges(t, soundOperations, map[string]change{
		"nothing": {},

		"a record that does not match": {end, end + "\nhandled m #seeks =b ~eu.fr.paid", []Kind{Unmatched}},
		"a match that is passed over":  {"handled m #redrives =d ~eu.new\n", "", []Kind{Missed}},
		"one that comes after no lag":  {"handled m #remakes =new ~eu.paid\ncaught-up run #remakes ^r2", "caught-up run #remakes ^r2\nhandled m #remakes =new ~eu.paid", []Kind{Missed}},

		"a seek back that repeats nothing": {"handled again #seeks =a ~eu.paid\n", "", []Kind{SeekIgnored}},
		"a seek forward that goes too far": {"handled again #seeks =d ~eu.new\n", "", []Kind{SeekIgnored}},
		"an old commit that undoes a seek": {`sought run events/0/2 id:2 "forward`, "sought run events/0/4 id:2", []Kind{SeekIgnored}},
		"a seek forward repeats nothing":   {"caught-up run #seeks", "seeking run #seeks events/0/3 id:3\nsought run events/0/4 id:3 \"forward\ncaught-up run #seeks", nil},
		"a seek forward that goes back":    {end, end + "\nseeking run #seeks events/0/3 id:3\nsought run events/0/4 id:3 \"forward\ncommitted run #seeks events/0/3", []Kind{SeekUndone}},
		"a seek forward that is forgotten": {"committed run #seeks events/0/3", "committed run #seeks events/0/2", []Kind{SeekUndone}},
		"a position that goes back":        {"sought run events/0/4 id:1", "sought run events/0/3 id:1", []Kind{SeekUndone}},
		"a failed seek that goes back":     {end, end + "\nseeking run #seeks events/0/1 id:3\ncommitted run #seeks events/0/1", nil},
		"one that goes further than asked": {end, end + "\nseeking run #seeks events/0/1 id:3\ncommitted run #seeks events/0/0", []Kind{SeekUndone}},
		"a failed seek that skips":         {"handled again #seeks =d ~eu.new", "seeking run #seeks events/0/4 id:3", nil},
		"a failed seek that does nothing":  {"caught-up run #seeks", "seeking run #seeks events/0/0 id:3\ncaught-up run #seeks", nil},

		"a redrive that is not delivered":  {"gave-up m #redrives =c ~eu.new redriven\n", "", []Kind{RedriveIgnored}},
		"a redriven letter that is listed": {"remains run #redrives =c id:1", "remains run #redrives =c id:0", []Kind{RedriveIgnored}},
		"a failed redrive":                 {"redriven run #redrives =c id:0\ngave-up m #redrives =c ~eu.new redriven\nremains run #redrives =c id:1", "remains run #redrives =c id:0", nil},
		"a redrive that doubles a record":  {"caught-up run #redrives", "remains run #redrives =c id:2\ncaught-up run #redrives", []Kind{LetterTwice}},
		"a redrive that loses a record":    {"remains run #redrives =c id:1\n", "", []Kind{LetterLost}},
		"a redrive to another group":       {end, end + "\nhandled m #seeks =c ~eu.new redriven", []Kind{RedriveStray}},
		"a baseless dead letter":           {end, end + "\nremains run #redrives =a id:2", []Kind{LetterBaseless}},

		"a rejoin that binds":              {"bindings run #unbinds", `bindings run #unbinds "events:`, []Kind{BindingChanged}},
		"a record after an unbinding":      {end, end + "\nhandled m #unbinds =d ~eu.new", []Kind{AfterUnbinding}},
		"a binding deleted with its topic": {`bindings run #remakes "remade:eu.*`, "bindings run #remakes", []Kind{BindingChanged}},
		"one that loses its filter":        {`"remade:eu.*`, `"remade:`, []Kind{BindingChanged}},
		"a new topic that is not read":     {"handled m #remakes =new ~eu.paid\n", "", []Kind{Missed}},

		"a key placed by the old count": {"published one grown/2/0", "published one grown/1/0", []Kind{Misplaced}},
		"the old count shown":           {"counted one grown/0/0 count:6", "counted one grown/0/0 count:3", []Kind{StaleAnswer}},
		"a read that ends early":        {"count:2", "count:1", []Kind{StaleAnswer}},

		"an old copy that is kept":       {end, "", []Kind{OldCopyKept}},
		"the first of two":               {end, "restored two\n" + end, []Kind{OldCopyKept}},
		"one that is emptied":            {end, "emptied two", nil},
		"current data set aside":         {end, end + "\nset-aside one", []Kind{SetAsideBaseless}},
		"damaged data that is set aside": {end, end + "\ndamaged one\nset-aside one", nil},
	})
}
