package auth

import arusv1 "github.com/arusmq/arus/gen/arus/v1"

// ForcedFilters returns the filters that limit which of a topic's records the caller may consume, in the form that can
// be sent to another broker. It returns none if the caller may consume all of the records, or none of them.
func (c *Caller) ForcedFilters(topic string) (filters []*arusv1.Filter) {
	for _, g := range c.grants {
		if g.actions&Consume == 0 || !g.topics.has(topic) {
			continue
		}
		if g.filter == nil {
			return nil
		}
		filters = append(filters, g.filterSpec)
	}
	return filters
}
