package tests

import (
	"fmt"
	"slices"
	"strings"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/names"
)

// This is the part of the story that has scheduled records, from format 2 on, and its checks.

// remindersTopic is left out of a census. No record can wait for more than a year, so its contents depend on a sample's age.
const remindersTopic = "reminders"

func reminder(key string, delayMs int64) *arusv1.Record {
	return &arusv1.Record{Key: []byte(key), Value: []byte(key), Headers: headersOf(names.DelayHeader, fmt.Sprint(delayMs))}
}

// storeReminders leaves a scheduled record that was appended, one that was cancelled, and one that waits.
func storeReminders(n *node) {
	n.makeTopic(remindersTopic, &arusv1.TopicConfig{Retention: &arusv1.Retention{Rule: &arusv1.Retention_Forever{Forever: true}}})
	year := batch.MaxDelay.Milliseconds()
	n.store(remindersTopic, 0, &arusv1.Batch{Records: []*arusv1.Record{reminder("cancelled", year), {Value: []byte("plain")}, reminder("waits", year)}})
	n.store(remindersTopic, 0, &arusv1.Batch{Records: []*arusv1.Record{reminder("appended", 0)}})
	equal(n.t, "cancelled", n.cancelReminder("cancelled"), 1)
	n.cluster.await("the reminder is appended", func() error {
		got := valuesOf(n.fetchToEnd(&arusv1.FetchRequest{Topic: remindersTopic}).GetBatches())
		return unless(len(got) == 2, "the topic has %v", got)
	})
}

// storeTheLastReminder leaves a scheduled record that a kill may keep out of Pebble.
func storeTheLastReminder(n *node) {
	n.store(remindersTopic, 0, &arusv1.Batch{Records: []*arusv1.Record{reminder("last", batch.MaxDelay.Milliseconds())}})
}

func (n *node) cancelReminder(key string) int64 {
	req := &arusv1.CancelScheduledRecordsRequest{Topic: remindersTopic, KeyForm: &arusv1.CancelScheduledRecordsRequest_Key{Key: key}}
	return demand(n.t, n.admin.CancelScheduledRecords, req).GetCancelled()
}

// awaitReminders waits until the topic's values, followed by those that are scheduled, are these.
func (n *node) awaitReminders(want ...string) {
	n.cluster.await("the reminders are "+strings.Join(want, " "), func() error {
		got := valuesOf(n.fetchToEnd(&arusv1.FetchRequest{Topic: remindersTopic}).GetBatches())
		for _, r := range demand(n.t, n.admin.ListScheduledRecords, &arusv1.ListScheduledRecordsRequest{Topic: remindersTopic}).GetRecords() {
			got = append(got, string(r.GetRecord().GetValue()))
		}
		return unless(slices.Equal(got, want), "they are %v", got)
	})
}

// remindersGoOn holds however old the sample is: the records that waited are either still scheduled, or appended once.
func remindersGoOn(n *node) {
	n.awaitReminders("plain", "appended", "waits", "last")
	want := []string{"plain", "appended"}
	for _, key := range []string{"waits", "last"} {
		if n.cancelReminder(key) == 0 {
			want = append(want, key)
		}
	}
	n.store(remindersTopic, 0, &arusv1.Batch{Records: []*arusv1.Record{reminder("new", 0)}})
	n.awaitReminders(append(want, "new")...)
}
