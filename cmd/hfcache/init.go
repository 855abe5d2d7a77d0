package main

import (
	"github.com/spf13/cobra"

	"hfcache/storage/dir"
)

func newInitCommand() *cobra.Command {
	var flags dirFlags
	var group int
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Make a cache directory that a group of users can share",
		Long: `Make a cache directory, or open an existing one or an empty directory, to the members of a group and to nobody else.

Run it as root where the directory is root's, as a Kubernetes hostPath is.`,
		Example: "  hfcache init --dir /var/cache/hfcache --group 65532",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			path, err := flags.path()
			if err != nil {
				return err
			}
			return dir.Init(path, group)
		},
	}
	flags.registerDir(cmd)
	cmd.Flags().IntVar(&group, "group", -1, "numeric `id` of the group; -1 leaves it as it is")
	return cmd
}
