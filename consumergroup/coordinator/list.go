package coordinator

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// A page of groups ends once it has reached either of these limits, or pageBytes.
const (
	groupsPerPage     = 200
	partitionsPerPage = 20_000
)

// ListGroups implements the call of that name.
func (c *Coordinator) ListGroups(ctx context.Context, req *arusv1.ListGroupsRequest) (*arusv1.ListGroupsResponse, error) {
	lead, err := c.current()
	if err != nil {
		return nil, err
	}
	var all []string
	if err := lead.read(func(m *consumergroup.Machine) error { all = m.Names(); return nil }); err != nil {
		return nil, err
	}
	first, _ := slices.BinarySearch(all, req.GetPageToken())
	backlogs, nextToken, err := c.pageOfGroups(ctx, all[first:])
	if err != nil {
		return nil, err
	}
	// Counting a filtered group's lag means reading its backlog. All pages together get the read budget that
	// DescribeGroup has for one group. The shortest backlogs go first, so that as many lags as possible are exact.
	shortestFirst := slices.Clone(backlogs)
	slices.SortStableFunc(shortestFirst, func(a, b *unreadBacklog) int { return cmp.Compare(a.filteredRecords, b.filteredRecords) })
	budget := countedBytes / max(len(all), 1) * len(backlogs)
	for _, backlog := range shortestFirst {
		spent, err := c.lag.measureLag(ctx, backlog, budget)
		if err != nil {
			return nil, err
		}
		budget -= spent
	}
	page := &arusv1.ListGroupsResponse{NextPageToken: nextToken}
	for _, backlog := range backlogs {
		page.Groups = append(page.Groups, summarize(backlog.view))
	}
	return page, nil
}

// pageOfGroups returns the first page of these groups, and the name that the next page begins with.
func (c *Coordinator) pageOfGroups(ctx context.Context, groups []string) (backlogs []*unreadBacklog, next string, err error) {
	size, partitions := 0, 0
	for _, name := range groups {
		if len(backlogs) == groupsPerPage || partitions >= partitionsPerPage || size > pageBytes {
			return backlogs, name, nil
		}
		_, view, err := c.view(name)
		if errors.Is(err, errs.GroupNotFound) {
			continue
		}
		if err != nil {
			return nil, "", err
		}
		keepBlockers(view, 0) // A summary shows no blockers, and finding a blocker's key would cost a read.
		backlog, err := c.lag.findUnread(ctx, view)
		if err != nil {
			return nil, "", err
		}
		backlogs = append(backlogs, backlog)
		size += proto.Size(view.Group)
		partitions += len(view.Partitions)
	}
	return backlogs, "", nil
}
