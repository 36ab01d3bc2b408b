package consumergroup

// A MemberCommand is a command that a connected member gives. Only the coordinator knows the member's Session, so the
// member leaves it unset.
type MemberCommand interface {
	// From returns the command as given by a session.
	From(Session) Command
}

// From implements MemberCommand.
func (c Commit) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c Fail) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c SkipExpired) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c Release) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c Seek) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c Leave) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c Ack) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c Extend) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c Return) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c Prefetch) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c Retire) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c ClientLost) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c Prepare) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c Subscribe) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand.
func (c Redirect) From(s Session) Command { c.Session = s; return c }

// From implements MemberCommand. It sets the session of each Fail in place.
func (c FailEach) From(s Session) Command {
	for i := range c.Fails {
		c.Fails[i].Session = s
	}
	return c
}
