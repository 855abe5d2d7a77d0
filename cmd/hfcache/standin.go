package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"hfcache/storage"
)

// serverRecord holds the serverSettings of the last server on a directory.
const serverRecord = "server"

// recalledFlags are the only ones that the record may set, since all who share the directory can write it.
var recalledFlags = []string{"upstream", "source", "allow", "deny", "offline", "max-size", "min-free"}

// serverSettings are what `run` needs to serve a stopped server's directory as
// that server did. They are a stored format, and hold no secret.
type serverSettings struct {
	Flags map[string][]string `json:"flags"`
	// Login says that an upstream needs a login, which Flags leave out.
	Login bool `json:"login,omitempty"`
}

// rememberServer writes the settings of a server to its directory.
func (f *cacheFlags) rememberServer(store *storage.Store) error {
	sources, err := f.sourcePaths()
	if err != nil {
		return err
	}
	settings := serverSettings{Flags: map[string][]string{
		"source": sources, "allow": f.allow, "deny": f.deny, "offline": {fmt.Sprint(f.offline)}, "max-size": {f.maxSize.text}, "min-free": {f.minFree.text},
	}}
	for _, upstream := range f.upstreams {
		settings.Flags["upstream"] = append(settings.Flags["upstream"], withoutLogin(upstream))
		settings.Login = settings.Login || strings.Contains(upstream, "@")
	}
	data, _ := json.Marshal(settings) // plain data
	return store.PutRecord(serverRecord, data)
}

func hasHadServer(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "records", serverRecord))
	return err == nil
}

// recallServer sets those of a command's flags that were not given, as the directory's last server had them.
func recallServer(cmd *cobra.Command, dir string) error {
	var settings serverSettings
	record, err := os.Open(filepath.Join(dir, "records", serverRecord))
	if err != nil {
		return nil // no server may ever have run there
	}
	defer record.Close()
	_ = json.NewDecoder(record).Decode(&settings) // a damaged record counts as missing
	if !cmd.Flags().Changed("upstream") {
		if settings.Login {
			return errors.New("its upstream needs a login: pass that with --upstream")
		}
		isHub := slices.Equal(settings.Flags["upstream"], []string{defaultUpstream})
		if !isHub && !mayChooseUpstream(record, dir) {
			return errors.New("another user has recorded its upstream, which would get your token: name that with --upstream")
		}
	}
	for _, name := range recalledFlags {
		if cmd.Flag(name) == nil || cmd.Flags().Changed(name) {
			continue
		}
		for _, value := range slices.DeleteFunc(settings.Flags[name], func(value string) bool { return value == "" }) {
			if err := cmd.Flags().Set(name, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// mayChooseUpstream reports whether root, this user or the directory's owner has written
// the record. Other members of the group must not decide where a job's token goes.
func mayChooseUpstream(record *os.File, dir string) bool {
	file, fileErr := record.Stat()
	folder, folderErr := os.Stat(dir)
	if fileErr != nil || folderErr != nil {
		return false
	}
	trusted := []uint32{0, uint32(os.Geteuid()), folder.Sys().(*syscall.Stat_t).Uid}
	return slices.Contains(trusted, file.Sys().(*syscall.Stat_t).Uid)
}

func holdsCache(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "format"))
	return dir != "" && err == nil
}

// openOrStandIn is open. If the endpoint does not answer and --dir holds a cache
// already, it starts one there in the server's place.
func (f *targetFlags) openOrStandIn(cmd *cobra.Command) (*target, error) {
	t, err := f.open(cmd)
	if _, stopped := errors.AsType[*noServerError](err); !stopped {
		return t, err
	}
	dir, _ := f.path() // without one, there is no cache either
	if !holdsCache(dir) {
		return nil, err
	}
	dead, _ := f.choose(cmd)
	standIn := recallServer(cmd, dir)
	// Without the cache, the job would have used a mirror that HF_ENDPOINT names.
	if mirror, _ := hfEndpoint(); len(f.upstreams) == 0 && mirror != "" && !strings.HasPrefix(mirror+"/", dead+"/") {
		f.upstreams = []string{mirror}
	}
	if standIn == nil {
		t, standIn = f.connect(cmd, "")
	}
	if standIn != nil {
		return nil, fmt.Errorf("%w; nor can this command serve from %s: %s", err, dir, standIn.Error())
	}
	tell(cmd, slog.LevelWarn, fmt.Sprintf("the cache does not answer, so this command serves from %s itself", dir))
	return t, nil
}
