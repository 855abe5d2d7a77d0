package hfhome

import (
	"fmt"
	"io"
	"os"
	"strings"
)

// onlyRegular passes on the result of an open, unless the file is not a regular one.
// That open needs O_NONBLOCK, or it would wait for the writer of a named pipe.
func onlyRegular(f *os.File, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = f.Close()
		return nil, fmt.Errorf("%s is not a regular file", f.Name())
	}
	return f, nil
}

// readRef takes the result of opening a ref, and returns the commit that the ref holds. It closes the file.
func readRef(f *os.File, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxRefSize))
	if err != nil {
		return "", err
	}
	commit := strings.TrimSpace(string(content))
	if !isCommit(commit) {
		return "", fmt.Errorf("%s does not hold a commit", f.Name())
	}
	return commit, nil
}
