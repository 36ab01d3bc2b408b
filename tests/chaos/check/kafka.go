package check

import (
	"slices"

	"github.com/arusmq/arus/tests/chaos/history"
)

// checkKafkaPolls checks that each Kafka group gets every record of the log, and none before the record ahead of it.
func (c *checker) checkKafkaPolls() {
	reached := map[groupPartition]int64{} // the offset after the highest that was polled
	for e := range c.all {
		if e.Op != history.Polled {
			continue
		}
		p := groupPartition{e.Group, e.Partition}
		if e.Offset > reached[p] {
			c.report(Skip, e, "%s gets %v, but group %s has had records only before %d", e.Who, spotOf(e), e.Group, reached[p])
		}
		reached[p] = max(reached[p], e.Offset+1)
	}
	for p, l := range c.logs {
		for _, group := range history.KafkaGroups {
			if next := reached[groupPartition{group, p.partition}]; p.topic == history.Log && next < l.end {
				c.report(Unfinished, nil, "%v, in group %s", spot{p, next}, group)
			}
		}
	}
}

// A kafkaCommit is one partition's part of an OffsetCommit request.
type kafkaCommit struct {
	*history.Event
	confirmed int // the line of its confirmation, or never
	fenced    bool
}

// checkKafkaCommits checks that each offset that a Kafka group shows can be that of its latest commit.
//
// Kafka lets a commit move an offset back, and a request that got no answer may take effect at any later time. So a commit
// is ruled out only if it was fenced, or if it was confirmed before another was sent that was confirmed before the query.
func (c *checker) checkKafkaCommits() {
	commits := c.kafkaCommits()
	asked := map[uint64]int{}
	for e := range c.all {
		if e.Op == history.OffsetsAsked {
			asked[e.ID] = e.Line
		}
		if e.Op != history.OffsetShown {
			continue
		}
		candidates := commits[groupPartition{e.Group, e.Partition}]
		latest := latestConfirmed(candidates, asked[e.ID])
		explains := func(commit *kafkaCommit) bool {
			replaced := latest != nil && commit.confirmed < latest.Line
			return commit.Offset == e.Offset && commit.Line < e.Line && !commit.fenced && !replaced
		}
		switch {
		case latest == nil && e.Offset <= 0, slices.ContainsFunc(candidates, explains):
		case latest != nil && e.Offset < latest.Offset:
			c.report(CommitLost, e, "group %s shows %d in partition %d, but its commit of %d was confirmed on line %d",
				e.Group, e.Offset, e.Partition, latest.Offset, latest.confirmed)
		default:
			c.report(CommitInvented, e, "group %s shows %d in partition %d", e.Group, e.Offset, e.Partition)
		}
	}
}

// kafkaCommits returns the commits with their outcomes, in the order sent.
func (c *checker) kafkaCommits() map[groupPartition][]*kafkaCommit {
	type part struct {
		request   uint64
		partition int32
	}
	commits, parts := map[groupPartition][]*kafkaCommit{}, map[part]*kafkaCommit{}
	for e := range c.all {
		switch key := (part{e.ID, e.Partition}); e.Op {
		case history.OffsetCommit:
			p := groupPartition{e.Group, e.Partition}
			parts[key] = &kafkaCommit{Event: e, confirmed: never}
			commits[p] = append(commits[p], parts[key])
		case history.OffsetCommitted:
			parts[key].confirmed = e.Line
		case history.OffsetFenced:
			parts[key].fenced = true
		}
	}
	return commits
}

// latestConfirmed returns the last commit to be sent among those that were confirmed before a line, or nil.
func latestConfirmed(commits []*kafkaCommit, line int) *kafkaCommit {
	for _, commit := range slices.Backward(commits) {
		if commit.confirmed < line {
			return commit
		}
	}
	return nil
}
