package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"hfcache/internal/retry"
	"hfcache/internal/stall"
)

const (
	defaultPartSize = 64 << 20
	parallelParts   = 4
	maxParts        = 10000 // S3's limit
	defaultRegion   = "us-east-1"
	abortTimeout    = 2 * time.Second
)

var (
	// transientCodes are S3's errors below 500 that the same request may not meet again.
	transientCodes = []string{"SlowDown", "RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch", "OperationAborted", "ExpiredToken"}
	// regionCodes are S3's errors for a request that was meant for another region.
	regionCodes = []string{minio.AuthorizationHeaderMalformed, minio.InvalidRegion, "IllegalLocationConstraintException"}
)

// s3Store is the backend for an S3-compatible store.
type s3Store struct {
	name     string
	root     string // ends in a slash
	partSize int64
	log      *slog.Logger

	connection *connection
	client     atomic.Pointer[regionalClient]
}

// A regionalClient signs for one region, or for none while that is unknown.
type regionalClient struct {
	*minio.Core
	region string
}

func newS3Store(cfg Config, log *slog.Logger) (*s3Store, error) {
	name, prefix, err := parseURL(cfg.URL)
	if err != nil {
		return nil, err
	}
	s := &s3Store{name: name, root: prefix + "v1/", partSize: cmp.Or(cfg.partSize, defaultPartSize), log: log}
	if s.connection, err = newConnection(); err != nil {
		return nil, err
	}
	_, err = s.useRegion(s.connection.region)
	return s, err
}

func (s *s3Store) useRegion(region string) (*regionalClient, error) {
	core, err := s.connection.client(region)
	if err != nil {
		return nil, err
	}
	client := &regionalClient{core, region}
	s.client.Store(client)
	return client, nil
}

// currentClient asks for the bucket's region if none is known. A store that
// will not tell gets the default, and corrects that in its first answer.
func (s *s3Store) currentClient(ctx context.Context) (*regionalClient, error) {
	client := s.client.Load()
	if client.region != "" {
		return client, nil
	}
	region, err := client.GetBucketLocation(ctx, s.name)
	err = translate(err)
	if _, transient := retry.Transient(err); transient {
		return nil, err
	}
	client = s.client.Load()
	if client.region != "" {
		return client, nil // a parallel request has found it
	}
	return s.useRegion(cmp.Or(region, defaultRegion))
}

// call makes a request, and repeats it if the store names another region. The S3 client follows no redirect.
func (s *s3Store) call(ctx context.Context, request func(*minio.Core) error) error {
	client, err := s.currentClient(ctx)
	if err != nil {
		return err
	}
	err = request(client.Core)
	reply := minio.ToErrorResponse(err)
	if !isWrongRegion(reply) || reply.Region == "" || reply.Region == client.region {
		return translate(err)
	}
	if s.client.Load().region != reply.Region {
		s.log.Info("using the region that the bucket names; AWS_REGION can save this step", "bucket", s.name, "region", reply.Region)
	}
	if client, err = s.useRegion(reply.Region); err != nil {
		return err
	}
	return translate(request(client.Core))
}

func isWrongRegion(reply minio.ErrorResponse) bool {
	isRedirect := reply.StatusCode == http.StatusMovedPermanently || reply.StatusCode == http.StatusTemporaryRedirect
	// The answer to a HEAD has no code.
	return isRedirect || slices.Contains(regionCodes, reply.Code) || reply.StatusCode == http.StatusBadRequest && reply.Region != ""
}

// translate turns the S3 client's errors into a backend's.
func translate(err error) error {
	reply, answered := errors.AsType[minio.ErrorResponse](err)
	switch {
	case err == nil, errors.Is(err, errNoCredentials):
		return err
	case !answered:
		return retry.After(0, err)
	case reply.Code == minio.NoSuchKey: // a missing bucket is a failure
		return fs.ErrNotExist
	case reply.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return errDamaged
	case reply.StatusCode == http.StatusTooManyRequests, reply.Code == "SlowDown":
		return retry.After(0, fmt.Errorf("%w: %w", errThrottled, err))
	case retry.TransientStatus(reply.StatusCode), slices.Contains(transientCodes, reply.Code):
		return retry.After(0, err)
	case isWrongRegion(reply):
		return fmt.Errorf("%w (set AWS_REGION to the bucket's region, and any AWS_ENDPOINT_URL to match)", err)
	}
	return err
}

func (s *s3Store) get(ctx context.Context, path string, part span) (body io.ReadCloser, size int64, err error) {
	var opts minio.GetObjectOptions
	if part != (span{}) {
		if err := opts.SetRange(part.start, part.end-1); err != nil {
			return nil, 0, err
		}
	}
	var info minio.ObjectInfo
	err = s.call(ctx, func(client *minio.Core) (err error) {
		body, info, _, err = client.GetObject(ctx, s.name, s.root+path, opts)
		return err
	})
	return body, info.Size, err
}

func (s *s3Store) size(ctx context.Context, path string) (int64, error) {
	var info minio.ObjectInfo
	err := s.call(ctx, func(client *minio.Core) (err error) {
		info, err = client.StatObject(ctx, s.name, s.root+path, minio.StatObjectOptions{})
		return err
	})
	return info.Size, err
}

// S3 answers every deletion with 204. Other stores answer 200, or 404 if the object is absent.
func (s *s3Store) remove(ctx context.Context, path string) error {
	return s.call(ctx, func(client *minio.Core) error {
		err := client.RemoveObject(ctx, s.name, s.root+path, minio.RemoveObjectOptions{})
		reply := minio.ToErrorResponse(err)
		if reply.StatusCode == http.StatusOK || reply.StatusCode == http.StatusNotFound && reply.Code != minio.NoSuchBucket {
			return nil
		}
		return err
	})
}

// Bodies go unsigned, which saves hashing them again: readers check every block.
func (s *s3Store) put(ctx context.Context, path string, data *io.SectionReader, try tryFunc) error {
	if data.Size() > s.partSize {
		return s.putParts(ctx, s.root+path, data, try)
	}
	patience := smallPatience
	if isBlobPath(path) {
		patience = bulkPatience
	}
	return try(ctx, patience, func(ctx context.Context, timer *stall.Timer) error {
		return s.call(ctx, func(client *minio.Core) error {
			body := timer.Sending(io.NewSectionReader(data, 0, data.Size()))
			_, err := client.PutObject(ctx, s.name, s.root+path, body, data.Size(), "", "", minio.PutObjectOptions{DisableContentSha256: true})
			return err
		})
	})
}

func (s *s3Store) putParts(ctx context.Context, object string, data *io.SectionReader, try tryFunc) error {
	var id string
	err := try(ctx, smallPatience, func(ctx context.Context, _ *stall.Timer) error {
		return s.call(ctx, func(client *minio.Core) (err error) {
			id, err = client.NewMultipartUpload(ctx, s.name, object, minio.PutObjectOptions{})
			return err
		})
	})
	if err != nil {
		return err
	}
	if err = s.sendParts(ctx, object, id, data, try); err != nil {
		// Parts are billed until aborted. What this misses is left to the lifecycle rule.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		_ = s.client.Load().AbortMultipartUpload(ctx, s.name, object, id)
	}
	return err
}

// sendParts needs no other region than the one in which its upload has begun.
func (s *s3Store) sendParts(ctx context.Context, object, id string, data *io.SectionReader, try tryFunc) error {
	client, size := s.client.Load(), data.Size()
	partSize := max(s.partSize, (size+maxParts-1)/maxParts)
	parts := make([]minio.CompletePart, (size+partSize-1)/partSize)
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelParts)
	for i := range parts {
		off := int64(i) * partSize
		n := min(partSize, size-off)
		group.Go(func() error {
			return try(groupCtx, bulkPatience, func(ctx context.Context, timer *stall.Timer) error {
				body := timer.Sending(io.NewSectionReader(data, off, n))
				part, err := client.PutObjectPart(ctx, s.name, object, id, i+1, body, n, minio.PutObjectPartOptions{DisableContentSha256: true})
				parts[i] = minio.CompletePart{PartNumber: i + 1, ETag: part.ETag}
				return translate(err)
			})
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return try(ctx, bulkPatience, func(ctx context.Context, _ *stall.Timer) error {
		_, err := client.CompleteMultipartUpload(ctx, s.name, object, id, parts, minio.PutObjectOptions{})
		return translate(err)
	})
}

func (s *s3Store) close() { s.connection.transport.CloseIdleConnections() }
