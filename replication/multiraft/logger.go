package multiraft

import "fmt"

// raftLogger is a Group as Raft's logger. It passes on errors and panics. Raft's
// chatter about every election of every partition is dropped, and its warnings,
// which come by the thousand when one broker fails, are for debugging.
type raftLogger Group

func (*raftLogger) Debug(...any)          {}
func (*raftLogger) Debugf(string, ...any) {}
func (*raftLogger) Info(...any)           {}
func (*raftLogger) Infof(string, ...any)  {}

func (l *raftLogger) Warning(v ...any)            { (*Group)(l).logger().Debug("raft: " + fmt.Sprint(v...)) }
func (l *raftLogger) Warningf(f string, v ...any) { l.Warning(fmt.Sprintf(f, v...)) }
func (l *raftLogger) Error(v ...any)              { (*Group)(l).logger().Error("raft: " + fmt.Sprint(v...)) }
func (l *raftLogger) Errorf(f string, v ...any)   { l.Error(fmt.Sprintf(f, v...)) }

func (l *raftLogger) Panic(v ...any)            { panic("raft, in " + l.config.Name + ": " + fmt.Sprint(v...)) }
func (l *raftLogger) Panicf(f string, v ...any) { l.Panic(fmt.Sprintf(f, v...)) }
func (l *raftLogger) Fatal(v ...any)            { l.Panic(v...) }
func (l *raftLogger) Fatalf(f string, v ...any) { l.Panicf(f, v...) }
