package multiraft

import "fmt"

// raftLogger adapts a Group to Raft's logger. It passes on errors and panics. It drops info
// messages, which describe every election of every partition. It logs warnings at the debug level,
// because one broker's failure causes thousands.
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
