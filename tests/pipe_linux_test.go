package tests

import (
	"os/exec"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

func TestAGroupKeepsWhatAPipesReaderDidNotTake(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.run("topic", "create", "t")
	b.produce(numbers(0, 50), "t")
	for _, mode := range []string{"stream", "queue"} {
		b.run("group", "create", mode, "--mode", mode, "--bind", "t", "--max-attempts", "1")
		pipeline := exec.Command("sh", "-c", "arus consume --group "+mode+" | head -n 3")
		pipeline.Env = testbroker.Environment(t, b.Addr)
		equal(t, "what head took from the "+mode, start(t, pipeline).Succeeds(), numbers(0, 3))
		equal(t, "what is left in the "+mode, b.run("consume", "--group", mode), numbers(3, 50))
	}
}
