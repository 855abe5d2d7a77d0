package s3test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const seaweedVersion = "4.18"

// install returns the path of weed, fetching it from conda-forge into the tools directory if need be.
func install(ctx context.Context) (string, error) {
	tools := os.Getenv("TOOLS_DIR")
	if tools == "" {
		mod, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
		if err != nil {
			return "", fmt.Errorf("find the checkout, as TOOLS_DIR is not set: %w", err)
		}
		tools = filepath.Join(filepath.Dir(strings.TrimSpace(string(mod))), ".tools")
	}
	prefix := filepath.Join(tools, "seaweedfs-"+seaweedVersion)
	weed := filepath.Join(prefix, "bin", "weed")
	if _, err := os.Stat(weed); err == nil {
		return weed, nil
	}
	out, err := exec.CommandContext(ctx, "micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", "seaweedfs="+seaweedVersion).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("install SeaweedFS with micromamba, which must be on PATH: %w\n%s", err, out)
	}
	return weed, nil
}
