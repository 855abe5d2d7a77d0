package main

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/spf13/cobra"

	"hfcache/internal/hub"
	"hfcache/internal/usage"
	"hfcache/storage/index"
)

// inspectFlags are for commands that ask a running cache, or with --dir read its directory.
type inspectFlags struct {
	endpointFlags
	dirFlags
}

func (f *inspectFlags) register(cmd *cobra.Command) {
	f.endpointFlags.register(cmd, "HF_ENDPOINT, else http://"+defaultListen)
	cmd.Flags().StringVar(&f.dir, "dir", "", "read this cache directory, and ask no server")
	_ = cmd.MarkFlagDirname("dir") // the flag exists
}

// inspect returns what read finds in the directory if --dir is typed, and else the server's
// answer to ask. HFCACHE_DIR does not choose, since it is set beside most servers.
func inspect[T any](cmd *cobra.Command, f *inspectFlags, ask func(endpoint string) (T, error), read func(*directory, *usage.Tracker) (T, error)) (answer T, err error) {
	if !onCommandLine(cmd, "dir") {
		endpoint, err := f.running(cmd)
		if err == nil {
			answer, err = ask(endpoint)
		}
		return answer, f.adviseDirectory(cmd, err)
	}
	if onCommandLine(cmd, "endpoint") || onCommandLine(cmd, "endpoint-file") {
		return answer, usagef("give either --dir, to read a directory, or the endpoint of a running cache")
	}
	d := &directory{flags: f.dirFlags, cmd: cmd}
	if err := d.open(); err != nil {
		return answer, err
	}
	defer d.store.Close()
	d.store.Disk.RecallLimits()
	stored := index.Open(d.store, newLogger(cmd))
	defer stored.Close()
	tracker := usage.New(stored, &hub.Meter{})
	defer tracker.Close()
	return read(d, tracker)
}

// adviseDirectory adds the way out to an error which says that no server is running.
func (f *inspectFlags) adviseDirectory(cmd *cobra.Command, err error) error {
	_, noEndpoint := errors.AsType[*noServerError](err)
	if !noEndpoint && !errors.Is(err, syscall.ECONNREFUSED) {
		return err
	}
	dir, _ := f.path() // without one, there is no cache either
	if !holdsCache(dir) {
		dir = "DIR"
	}
	return fmt.Errorf("%w\nWith no server, `%s --dir %s` reads the cache's directory. A server elsewhere is named with --endpoint", err, cmd.CommandPath(), dir)
}
