package multiraft

// WhileIdle calls f at a time when no worker has the group, so that f may use the storage and
// the machine as a worker would. It holds up the group, so it must be brief. If the group has
// ended, f is not called.
func (g *Group) WhileIdle(f func() error) error {
	g.workMu.Lock()
	defer g.workMu.Unlock()
	if err := g.Err(); err != nil {
		return err
	}
	return f()
}
