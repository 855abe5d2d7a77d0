package index

import (
	"encoding/json"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

// earlierIndex is a running Badger directory as earlier releases keep it, with
// some entries in a table and later changes in the log.
func earlierIndex(t *testing.T, dir string) (path string) {
	path = filepath.Join(dir, "index", "0-0")
	start := func(changes map[string]string) *badger.DB {
		db, err := badger.Open(badger.DefaultOptions(path).WithLogger(nil).WithMemTableSize(4 << 20).WithValueThreshold(MaxValue + 1024).
			WithValueLogFileSize(4 << 20).WithCompression(options.None).WithBlockCacheSize(0))
		must(t, err)
		batch := db.NewWriteBatch()
		for key, value := range changes {
			switch entry := badger.NewEntry([]byte(key), []byte(value)); value {
			case "deleted":
				must(t, batch.Delete(entry.Key))
			case "expired":
				must(t, batch.SetEntry(entry.WithTTL(-time.Minute)))
			default:
				must(t, batch.SetEntry(entry.WithTTL(time.Hour)))
			}
		}
		must(t, batch.Flush())
		return db
	}
	must(t, start(map[string]string{"h/1": "history", "j/1": "table", "j/2": "old", "j/3": "old", "j/4": "expired", Expendable + "404": "absent"}).Close())
	table, err := os.ReadFile(filepath.Join(path, "000001.sst"))
	must(t, err)
	sums, err := json.Marshal(map[string]any{"000001.sst": map[string]any{"size": len(table), "crc": crc32.ChecksumIEEE(table)}})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(path, "tables.json"), sums, 0o600))
	running := start(map[string]string{"j/2": "log", "j/3": "deleted", "j/5": "log"})
	t.Cleanup(func() { must(t, running.Close()) })
	return path
}

func TestReadsAnEarlierReleasesIndex(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	earlierIndex(t, dir)
	x := open(t, dir)
	want(t, "reports", others(x, "j/"), "j/1=table j/2=log j/5=log")
	want(t, "history", others(x, "h/"), "h/1=history")
	want(t, "known answers", x.Values(Expendable), "[absent]")
}

func TestDamagedBadgerDirectoryGivesNoWrongValue(t *testing.T) {
	t.Parallel()
	source, written := earlierIndex(t, t.TempDir()), map[string]bool{"table": true, "old": true, "log": true}
	for _, pattern := range []string{"*.sst", "*.mem"} {
		names, _ := filepath.Glob(filepath.Join(source, pattern))
		intact, err := os.ReadFile(names[0])
		must(t, err)
		intact = intact[:min(len(intact), 1000)] // the rest of a log is zeros
		copied := t.TempDir()
		must(t, os.Link(filepath.Join(source, "tables.json"), filepath.Join(copied, "tables.json")))
		for at := range intact {
			intact[at] ^= 0x41
			must(t, os.WriteFile(filepath.Join(copied, filepath.Base(names[0])), intact, 0o600))
			intact[at] ^= 0x41
			for _, e := range readBadgerDir(copied, "j/") {
				if !written[string(e.Value)] || len(e.Key) != 3 || e.Key[2] > '5' {
					t.Fatalf("damage at byte %d of %s gives %q=%q", at, pattern, e.Key, e.Value)
				}
			}
		}
	}
}
