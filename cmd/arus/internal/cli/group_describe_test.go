package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestDescribeMarksBoundsAndFullPartitions(t *testing.T) {
	backlog := &arusv1.Backlog{Ready: 9000}
	described := &arusv1.DescribeGroupResponse{
		Summary: &arusv1.GroupSummary{Lag: 9000, LagAtMost: true, Backlog: backlog},
		Partitions: []*arusv1.GroupPartitionStatus{
			{Topic: "t", EndOffset: 9000, Lag: 9000, LagAtMost: true, Backlog: backlog, Full: true, Blocker: &arusv1.Blocker{}},
		},
	}
	var out strings.Builder
	table := ui.NewTable(&out)
	streamRows(table, described)
	queueRows(table, described)
	table.Row(groupListing.row(described.GetSummary())...)
	if err := table.Flush(); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{
		`Lag +at most 9,000 records`, `t +0 +0 +9000 +<=9000 +0s`,
		`Ready +<=9000`, `t +0 +0 +9000 +<=9000 +0 `, `Full +reading has paused`, `Key +none`,
		`- +unspecified +- +0 +<=9000`,
	} {
		if !regexp.MustCompile("(?m)^" + line).MatchString(out.String()) {
			t.Errorf("no line begins with %#q in\n%s", line, &out)
		}
	}
}

func TestDescribeShowsKafkasClients(t *testing.T) {
	described := &arusv1.DescribeGroupResponse{
		Summary:    &arusv1.GroupSummary{Group: &arusv1.Group{Mode: arusv1.GroupMode_GROUP_MODE_STREAM, KafkaProtocol: "classic"}},
		Members:    []*arusv1.MemberStatus{{Id: "m", Connected: true, ClientId: "billing", ClientHost: "10.0.0.7", InstanceId: "pod-0"}},
		Partitions: []*arusv1.GroupPartitionStatus{{Topic: "t", CommittedOffset: -1, EndOffset: 5, Lag: 5, Owner: "m"}},
	}
	var out strings.Builder
	table := ui.NewTable(&out)
	settingRows(table, described.GetSummary().GetGroup())
	streamRows(table, described)
	table.Row(groupListing.row(described.GetSummary())...)
	if err := table.Flush(); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{
		`Protocol +Kafka's, with group.protocol=classic`, `Member +m, client "billing" at 10.0.0.7, instance "pod-0", lag`,
		`Max attempts +unlimited \(not used: the broker does not retry records for Kafka's clients\)$`, `Backoff +0s \(not used: `,
		`t +0 +none +5 +5 `, `- +stream \(kafka classic\)`,
	} {
		if !regexp.MustCompile("(?m)^" + line).MatchString(out.String()) {
			t.Errorf("no line begins with %#q in\n%s", line, &out)
		}
	}
}
