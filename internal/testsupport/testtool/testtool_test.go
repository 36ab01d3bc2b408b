package testtool

import (
	"path/filepath"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/testcache"
)

func TestTheNoticeOfWhatIsLeftOutNamesEveryTool(t *testing.T) {
	for tool := range prepare {
		notices, err := filepath.Glob(filepath.Join(testcache.Root(), "tests", "left-out", "*"+string(tool)+"*"))
		if err != nil || len(notices) != 1 {
			t.Errorf("the folders in tests/left-out that name %s are %q (%v); want one", tool, notices, err)
		}
	}
}
