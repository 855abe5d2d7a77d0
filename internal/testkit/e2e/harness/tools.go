package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Install returns a directory under TOOLS_DIR (default .tools in the repository)
// that install has created and filled. It runs install once for each name and pins, however
// many processes ask at the same time, and starts afresh after an interruption.
func Install(name string, pins []string, install func(dir string) error) (string, error) {
	tools, err := toolsDir()
	if err != nil {
		return "", err
	}
	digest := sha256.Sum256([]byte(strings.Join(pins, "\n")))
	dir := filepath.Join(tools, fmt.Sprintf("%s-%x", name, digest[:4]))
	lock, err := os.OpenFile(dir+".lock", os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX)
	}
	if err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	// The marker holds the path, because most tools do not survive a move.
	marker := filepath.Join(dir, ".installed")
	if at, err := os.ReadFile(marker); err == nil && string(at) == dir {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := install(dir); err != nil {
		return "", fmt.Errorf("install %s: %w", name, err)
	}
	return dir, os.WriteFile(marker, []byte(dir), 0o644)
}

func toolsDir() (string, error) {
	dir := os.Getenv("TOOLS_DIR")
	if dir == "" {
		root, err := Root()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(root, ".tools")
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	return filepath.Abs(dir)
}

// Venv installs pinned requirements, such as "huggingface_hub==2.8.0", in a
// virtual environment of python3, and returns its bin directory.
func Venv(name string, requirements ...string) (string, error) {
	dir, err := Install(name, requirements, func(dir string) error {
		if err := RunTool("", "python3", "-m", "venv", "--without-pip", dir); err != nil {
			return err
		}
		pip := []string{"-m", "pip", "--python", filepath.Join(dir, "bin", "python"), "install", "--quiet", "--no-compile"}
		return RunTool("", "python3", append(pip, requirements...)...)
	})
	return filepath.Join(dir, "bin"), err
}

// Conda installs pinned conda-forge packages, such as "seaweedfs=3.80", with
// micromamba, and returns their bin directory.
func Conda(name string, packages ...string) (string, error) {
	dir, err := Install(name, packages, func(dir string) error {
		create := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
		return RunTool("", "micromamba", append(create, packages...)...)
	})
	return filepath.Join(dir, "bin"), err
}
