package bucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"
)

// inRegion is a store whose policy forbids GetBucketLocation. wrong answers what is not signed for eu-west-1.
func inRegion(t *testing.T, wrong http.HandlerFunc) string {
	var objects sync.Map
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		object, found := objects.Load(r.URL.Path)
		switch {
		case r.URL.Query().Has("location"):
			http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
		case !strings.Contains(r.Header.Get("Authorization"), "/eu-west-1/"):
			wrong(w, r)
		case r.Method == http.MethodPut:
			objects.Store(r.URL.Path, body)
		case found:
			http.ServeContent(w, r, "", time.Now(), bytes.NewReader(object.([]byte)))
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	})
}

func TestTheRegionThatAStoreNamesIsUsed(t *testing.T) {
	for code, status := range map[string]int{"PermanentRedirect": 301, "AuthorizationHeaderMalformed": 400, "IllegalLocationConstraintException": 400} {
		for _, region := range []string{"", "us-west-2"} {
			endpoint := inRegion(t, func(w http.ResponseWriter, _ *http.Request) {
				detail := "<Region>eu-west-1</Region>"
				if code != "AuthorizationHeaderMalformed" {
					detail = ""
					w.Header().Set("X-Amz-Bucket-Region", "eu-west-1")
				}
				http.Error(w, fmt.Sprintf("<Error><Code>%s</Code>%s</Error>", code, detail), status)
			})
			open := func() *Bucket { return openAt(t, endpoint, patient(), "AWS_REGION="+region) }
			blob, writer := newBlob(t, 10), open()
			upload(t, open(), blob)
			wantBlob(t, open(), blob)
			writer.PutRecord("a", []byte("x"))
			must(t, writer.Flush(t.Context(), time.Time{}))
			if got, err := open().Record(t.Context(), "a"); string(got) != "x" {
				t.Errorf("%s from %q: got %q, %v", code, region, got, err)
			}
		}
	}
}

func TestAnUnknownRegionMakesTheBucketUnusable(t *testing.T) {
	b, blob := openAt(t, inRegion(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusMovedPermanently) }), patient()), newBlob(t, 10)
	b.PutBlob(blob.key, blob.open)
	wantError(t, b.Flush(t.Context(), time.Time{}), "set AWS_REGION")
	wantError(t, b.Unusable(), "set AWS_REGION")
}

func TestAReadOnlyOrDeadBucketIsNotUnusable(t *testing.T) {
	for _, statuses := range []map[string]int{{"GET": 404, "PUT": 403}, {"GET": 503, "PUT": 503}} {
		b := openAt(t, serve(t, func(w http.ResponseWriter, r *http.Request) { w.WriteHeader(statuses[r.Method]) }), patient())
		b.retryDelay = time.Microsecond
		blob := newBlob(t, 10)
		b.PutBlob(blob.key, blob.open)
		wantError(t, b.Flush(t.Context(), time.Time{}), "1 failed")
		must(t, b.Unusable())
	}
}

func TestAnUploadThatIsStoppedDoesNotMakeTheBucketUnusable(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	b := openAt(t, serve(t, func(_ http.ResponseWriter, r *http.Request) {
		stop()
		<-r.Context().Done()
	}), patient())
	if _, err := b.hasBlob(ctx, newBlob(t, 10).key, 10); !errors.Is(err, context.Canceled) {
		t.Errorf("it has ended with %v", err)
	}
	must(t, b.Unusable())
}

func TestDeletingWhatIsAbsentSucceeds(t *testing.T) {
	for code, status := range map[string]int{"": 200, "NoSuchKey": 404, "NotFound": 404, "NoSuchBucket": 404} {
		b := openAt(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodDelete {
				w.WriteHeader(status)
				if code != "" {
					_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
				}
			}
		}), patient())
		for name, data := range map[string][]byte{"absent": nil, "other": []byte("x")} {
			b.PutRecord(name, data)
			_ = flush(t, b.records) // Flush below reports both
		}
		if err := b.Flush(t.Context(), time.Time{}); (err != nil) != (code == "NoSuchBucket") {
			t.Errorf("%d %s: %v", status, code, err)
		}
	}
}
