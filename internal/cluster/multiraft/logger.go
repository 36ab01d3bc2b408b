package multiraft

import (
	"fmt"
	"log/slog"
)

// raftLogger passes on Raft's warnings and errors. Its chatter about every
// election of every partition is dropped.
type raftLogger struct{ to *slog.Logger }

func (raftLogger) Debug(...any)          {}
func (raftLogger) Debugf(string, ...any) {}
func (raftLogger) Info(...any)           {}
func (raftLogger) Infof(string, ...any)  {}

func (l raftLogger) Warning(v ...any)            { l.to.Warn("raft: " + fmt.Sprint(v...)) }
func (l raftLogger) Warningf(f string, v ...any) { l.Warning(fmt.Sprintf(f, v...)) }
func (l raftLogger) Error(v ...any)              { l.to.Error("raft: " + fmt.Sprint(v...)) }
func (l raftLogger) Errorf(f string, v ...any)   { l.Error(fmt.Sprintf(f, v...)) }

func (raftLogger) Panic(v ...any)              { panic("raft: " + fmt.Sprint(v...)) }
func (l raftLogger) Panicf(f string, v ...any) { l.Panic(fmt.Sprintf(f, v...)) }
func (l raftLogger) Fatal(v ...any)            { l.Panic(v...) }
func (l raftLogger) Fatalf(f string, v ...any) { l.Panicf(f, v...) }
