package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"hfcache/internal/plain"
	"hfcache/internal/report"
	"hfcache/storage/dir"
)

// checksumLine ends a written list. By it, the next run tells its own list from one that has been edited.
const checksumLine = "# Checksum, by which hfcache knows that this list is unedited: %.8x\n"

func withChecksum(list []byte) []byte {
	return fmt.Appendf(bytes.Clone(list), checksumLine, sha256.Sum256(list))
}

func isUneditedList(text []byte) bool {
	lastLine := bytes.LastIndexByte(bytes.TrimSuffix(text, []byte("\n")), '\n') + 1
	return bytes.Equal(text, withChecksum(text[:lastLine]))
}

// writeList writes the file of --write-list.
func writeList(cmd *cobra.Command, path, list string) error {
	return saveOutput(cmd, "write-list", dir.Output{Path: path, Write: dir.Bytes(withChecksum([]byte(list))), IsOwn: isUneditedList})
}

var endpointLine = regexp.MustCompile(`^https?://\S+\n$`)

// writeEndpoint writes the file of --endpoint-file, which containers of other users read.
func writeEndpoint(cmd *cobra.Command, path, endpoint string) error {
	if path == "" {
		return nil
	}
	return saveOutput(cmd, "endpoint-file", dir.Output{Path: path, Write: dir.Bytes([]byte(endpoint + "\n")), LooksOwn: endpointLine.Match, Public: true})
}

// saveOutput writes the file that a flag names, and says so if another had to be moved aside.
func saveOutput(cmd *cobra.Command, flag string, file dir.Output) error {
	kept, err := file.Save()
	if kept != "" {
		tell(cmd, slog.LevelWarn, report.Kept(file.Path, kept))
	}
	if err != nil {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	return nil
}

func appendToFile(path string, write func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

// warn is tell for an error, which may have several lines.
func warn(cmd *cobra.Command, err error) {
	for line := range strings.Lines(err.Error()) {
		tell(cmd, slog.LevelWarn, strings.TrimSpace(line))
	}
}

// tell writes a warning or an error that may hold untrusted text: as a sentence
// for a person, or as a record in a JSON log.
func tell(cmd *cobra.Command, level slog.Level, text string) {
	text = plain.Error(text)
	log, label := newLogger(cmd), "warning"
	if level == slog.LevelError {
		label = "error"
	}
	if logsJSON(cmd) {
		log.Log(cmd.Context(), level, report.PlainText(text))
	} else if log.Enabled(cmd.Context(), level) {
		fmt.Fprintf(os.Stderr, "hfcache: %s: %s\n", label, report.PlainText(text))
	}
}

func logsJSON(cmd *cobra.Command) bool { return cmd.Flag("log-format").Value.String() == "json" }

// appendToStepFile adds to the file that a variable of GitHub Actions names, if it is set.
func appendToStepFile(variable string, write func(io.Writer) error) error {
	path := os.Getenv(variable)
	if path == "" {
		return nil
	}
	if err := appendToFile(path, write); err != nil {
		return fmt.Errorf("%s: %w", variable, err)
	}
	return nil
}
