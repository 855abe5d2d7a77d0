package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

// vLLM copies its variables to its Ray workers, on whatever host they are. Only
// rayExclusions, a JSON list in the folder that vllmConfigVariable names, keeps one back.
const (
	vllmConfigVariable = "VLLM_CONFIG_ROOT"
	rayExclusions      = "ray_non_carry_over_env_vars.json"
)

// hostVariables names those of a job's variables that are valid only on this host.
// A home is not among them: the user has chosen its path, and may have it on each host.
func hostVariables(t *target, files *clientCache) (names []string) {
	if t.own != nil || isLoopback(t.client.Endpoint()) {
		names = append(names, "HF_ENDPOINT", variableOf("endpoint"))
	}
	if files.home == "" {
		names = append(names, namesOf(files.environment())...)
	}
	return names
}

// namesOf returns the names of an environment's variables.
func namesOf(env []string) (names []string) {
	for _, entry := range env {
		name, _, _ := strings.Cut(entry, "=")
		names = append(names, name)
	}
	return names
}

func isLoopback(endpoint string) bool {
	u, err := url.Parse(endpoint)
	return err == nil && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback())
}

// keepFromRayWorkers returns the variables under which vLLM does not copy the named
// ones to its workers. They lead to a temporary folder, which the caller removes.
func keepFromRayWorkers(cmd *cobra.Command, names []string) (env []string, remove func()) {
	if len(names) == 0 {
		return nil, func() {}
	}
	folder, err := os.MkdirTemp("", "hfcache-vllm-")
	remove = func() { _ = os.RemoveAll(folder) }
	if err == nil {
		env, err = writeVLLMConfig(cmd, folder, names)
	}
	if err != nil {
		warn(cmd, fmt.Errorf("vLLM's Ray workers on other hosts would get this host's cache: %w", err))
	}
	return env, remove
}

// writeVLLMConfig fills folder with links to the user's own config of vLLM, and adds names to its exclusions.
func writeVLLMConfig(cmd *cobra.Command, folder string, names []string) ([]string, error) {
	byDefault := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), "~/.config"), "vllm")
	own, err := filepath.Abs(expand(cmp.Or(os.Getenv(vllmConfigVariable), byDefault)))
	if err != nil {
		return nil, err
	}
	env := []string{vllmConfigVariable + "=" + folder}
	var excluded []string
	entries, _ := os.ReadDir(own) // most users have no such folder
	for _, entry := range entries {
		path := filepath.Join(own, entry.Name())
		switch entry.Name() {
		case rayExclusions:
			excluded = readExclusions(cmd, path)
		case "do_not_track":
			// The variable also reaches workers, and processes that outlive the folder.
			env = append(env, "VLLM_DO_NOT_TRACK=1")
		default:
			err = os.Symlink(path, filepath.Join(folder, entry.Name()))
		}
		if err != nil {
			return nil, err
		}
	}
	excluded = append(excluded, vllmConfigVariable)
	list, _ := json.Marshal(append(excluded, names...)) // plain data
	if err := os.WriteFile(filepath.Join(folder, rayExclusions), list, 0o644); err != nil {
		return nil, err
	}
	return env, os.Chmod(folder, 0o755) // the command may change its user
}

// readExclusions goes on without a list that cannot be read, as vLLM does.
func readExclusions(cmd *cobra.Command, path string) (names []string) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &names)
	}
	if err != nil {
		warn(cmd, fmt.Errorf("%s is not a JSON list of names in plain UTF-8, and is ignored: %w", path, err))
		return nil
	}
	return names
}
