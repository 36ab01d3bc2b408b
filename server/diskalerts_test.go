package server_test

import (
	"fmt"
	"go/constant"
	"go/token"
	"go/types"
	"os"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

// alertExpression returns the expression of one of the shipped alerts.
func alertExpression(t *testing.T, alert string) string {
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	must(0, yaml.Unmarshal(must(os.ReadFile("../deploy/alerts.yaml"))(t), &file))(t)
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			if rule.Alert == alert {
				return rule.Expr
			}
		}
	}
	t.Fatalf("there is no alert %s", alert)
	return ""
}

// fires evaluates an alert that is arithmetic on single gauges. With their values filled in, that is also a Go expression.
func (s scrape) fires(t *testing.T, alert string) bool {
	expression := regexp.MustCompile(`arus_\w+`).ReplaceAllStringFunc(alertExpression(t, alert), func(metric string) string {
		return fmt.Sprint(s.value(metric))
	})
	result := must(types.Eval(token.NewFileSet(), nil, token.NoPos, expression))(t)
	return constant.BoolVal(result.Value)
}

// A write is refused before it takes the free space below the reserve, so that may never happen.
func TestTheDiskAlertsFireBeforeAndWhileRecordsAreRefused(t *testing.T) {
	t.Parallel()
	const reserve = 512 << 20
	b := start(t)
	b.topicWith("t", &arusv1.TopicConfig{MaxRecordBytes: new(int32(batch.MaxRecordBytes))})

	b.disk.SetFree(reserve + batch.MaxRecordBytes)
	largest := batchOf(strings.Repeat("x", batch.MaxRecordBytes))
	b.eventually("the largest record was refused", func() bool {
		refusal, ok := errs.FromConnect(second(b.publish("t", 0, largest)))
		return ok && refusal.Reason == errs.DiskFull
	})
	equal(t, "ArusDiskFull while the largest record is refused", b.scrape().fires(t, "ArusDiskFull"), true)

	b.disk.SetFree(2 * reserve)
	b.put("t", 0, "stored")
	equal(t, "ArusDiskFull while there is room", b.scrape().fires(t, "ArusDiskFull"), false)
	equal(t, "ArusDiskLow while there is little", b.scrape().fires(t, "ArusDiskLow"), true)

	b.disk.SetFree(10 * reserve)
	equal(t, "ArusDiskLow while there is plenty", b.scrape().fires(t, "ArusDiskLow"), false)
}
