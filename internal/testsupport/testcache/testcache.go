// Package testcache keeps go test from reusing a result after a program that the test builds has changed.
//
// go test reuses a result until a file that the test looked at changes, and it cannot see which files a child build
// read. So a test that builds a program must walk that program's source folders, with DependOn. This package calls no
// other package of Arus.
package testcache

import (
	"io/fs"
	"path/filepath"
	"runtime"
)

// BinarySources are the folders that the arus binary is built from.
var BinarySources = []string{
	"clients/go", "cluster", "cmd", "console", "consumergroup", "gen", "internal", "partitions", "replication", "server",
}

// DependOn makes the test's cached result depend on folders, given from the top of the repository. It has an effect
// only once the tests have begun.
func DependOn(dirs ...string) {
	for _, dir := range dirs {
		_ = filepath.WalkDir(filepath.Join(Root(), dir), func(string, fs.DirEntry, error) error { return nil })
	}
}

// Root returns the top folder of the repository.
func Root() string {
	_, thisFile, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(thisFile), "..", "..", "..")
}
