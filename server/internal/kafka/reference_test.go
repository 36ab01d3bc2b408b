package kafka_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

func TestTheReferenceListsWhatIsAdvertised(t *testing.T) {
	t.Parallel()
	var advertised []string
	for _, key := range call[*kmsg.ApiVersionsResponse](dial(t, testbroker.Start(t, server.Config{})), new(kmsg.ApiVersionsRequest)).ApiKeys {
		entry := fmt.Sprintf("%s %d–%d", kmsg.NameForKey(key.ApiKey), key.MinVersion, key.MaxVersion)
		if key.MinVersion == key.MaxVersion {
			entry, _, _ = strings.Cut(entry, "–")
		}
		advertised = append(advertised, strings.ToLower(entry))
	}
	_, table, _ := strings.Cut(string(must(os.ReadFile("../../../docs/reference/kafka.md"))(t)), "Requests and their versions")
	table, _, _ = strings.Cut(table, "\n\n")
	listed := regexp.MustCompile(`[a-z]+ \d+(–\d+)?`).FindAllString(strings.ToLower(table), -1)
	equal(t, "the listed requests", slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(advertised)))
}
