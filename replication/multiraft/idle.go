package multiraft

// WhileIdle calls f while no worker is running the group, so f may use the storage and the machine
// as a worker would. f blocks the group, so it must be brief. If the group has ended, f is not
// called.
func (g *Group) WhileIdle(f func() error) error {
	g.workMu.Lock()
	defer g.workMu.Unlock()
	if err := g.Err(); err != nil {
		return err
	}
	return f()
}
