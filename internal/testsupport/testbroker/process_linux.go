package testbroker

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// DieWithTest has the kernel kill a process when the test's own ends, because a test that times out runs no cleanup.
func DieWithTest(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// CPUTime returns the user and system time of all the process's threads. It fails once the process has ended.
func (p *Process) CPUTime() (time.Duration, error) {
	const userField, systemField = 11, 12 // counted from the end of the program's name
	const tick = 10 * time.Millisecond    // USER_HZ is 100
	user, err := p.procNumber("stat", ") ", userField)
	if err != nil {
		return 0, err
	}
	system, err := p.procNumber("stat", ") ", systemField)
	return time.Duration(user+system) * tick, err
}

// ResidentBytes returns the memory that the process has now. It fails once the process has ended.
func (p *Process) ResidentBytes() (int64, error) {
	kib, err := p.procNumber("status", "VmRSS:", 0)
	return kib << 10, err
}

// PeakResidentBytes returns the most memory that the process has had. It fails once the process has ended.
func (p *Process) PeakResidentBytes() (int64, error) {
	kib, err := p.procNumber("status", "VmHWM:", 0)
	return kib << 10, err
}

// procNumber reads one of the process's files in /proc. It splits the text after mark into words, and returns the word
// at index as a number.
func (p *Process) procNumber(file, mark string, index int) (int64, error) {
	path := fmt.Sprintf("/proc/%d/%s", p.Cmd.Process.Pid, file)
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, rest, found := strings.Cut(string(text), mark)
	if !found {
		return 0, fmt.Errorf("%s has no %q", path, mark)
	}
	return strconv.ParseInt(strings.Fields(rest)[index], 10, 64)
}
