//go:build bucket

package fetch

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/hubtest"
	"hfcache/internal/testkit/s3test"
	"hfcache/internal/testkit/sourcetest"
	"hfcache/storage/bucket"
)

func TestTheBucketKeepsTheContractOfASource(t *testing.T) {
	server := must(s3test.Start(t.Context()))
	defer server.Close()
	front := server.Front()
	defer front.Close()
	for _, setting := range s3test.Env(front.URL) {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	shared := must(bucket.Open(bucket.Config{URL: "s3://" + s3test.Bucket}))
	defer shared.Close()

	file, path := hubtest.Generated(1, sourcetest.Size), filepath.Join(t.TempDir(), "blob")
	local := must(os.Create(path))
	defer local.Close()
	must(io.Copy(local, file.Reader()))
	shared.PutBlob(string(blobOf(file).Key), func() (*os.File, error) { return os.Open(path) })
	if err := shared.Flush(t.Context(), time.Time{}); err != nil {
		t.Fatal(err)
	}
	sourcetest.Run(t, sourcetest.Subject{
		File: file, Break: front.Close,
		Source:  &bucketSource{bucket: shared, blob: blobOf(file)},
		Lacking: &bucketSource{bucket: shared, blob: blobOf(hubtest.Generated(2, 1))},
	})
}
