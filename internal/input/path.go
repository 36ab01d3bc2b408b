package input

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	// quotedPath matches what Windows' "Copy as path" gives, and what Docker makes of a quoted line of an --env-file.
	quotedPath = regexp.MustCompile(`^(?:"(.*)"|'(.*)')$`)
	variable   = regexp.MustCompile(`^\$\w|^%\w+%|\$\{\w+\}`)
)

// Path cleans a path as Clean does, drops quotes around it, and expands a leading ~ to the home folder.
//
// A path that exists exactly as it is written is returned unchanged. If it were cleaned, a file with an odd name could
// not be read, and a broker could miss its data and start with an empty folder.
func Path(written string) (string, error) {
	meant, err := cleanPath(written)
	switch {
	case meant == written && err == nil:
		return written, nil
	case !exists(written):
		return meant, err
	case err == nil && exists(meant):
		return "", errors.New("it could mean two paths: one exists with the ~, the quotes or the invisible characters " +
			"in its name, and one without; rename one of them")
	}
	return written, nil
}

func cleanPath(written string) (string, error) {
	path, err := Clean(written)
	path = quotedPath.ReplaceAllString(path, "$1$2")
	switch {
	case err != nil:
		return "", err
	case path == "":
		return "", errors.New("it cannot be empty")
	case strings.Contains(path, "\t"):
		return "", errors.New(`it has a tab; if that was \t between double quotes, use single quotes`)
	case variable.MatchString(path):
		return "", errors.New("variables are not expanded here; write the whole path, or ~/ for the home folder")
	case path[0] != '~':
		return path, nil
	case len(path) > 1 && !os.IsPathSeparator(path[1]):
		return "", errors.New("only ~/ stands for a home folder; write the whole path, or begin with ./ if the name has a ~")
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("~ stands for the home folder, but %w; write the whole path", err)
	}
	return filepath.Join(home, path[1:]), nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
