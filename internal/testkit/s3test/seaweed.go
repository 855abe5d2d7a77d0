// Package s3test runs a real S3 server, SeaweedFS, on loopback for tests and
// the benchmark, and installs it on first use.
package s3test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"hfcache/internal/testkit/e2e/harness"
)

// Bucket is the name of the bucket that Start creates.
const Bucket = "hfcache-test"

const (
	accessKey   = "writer"
	readOnlyKey = "reader"
	secretKey   = "not-a-secret"
	region      = "us-east-1"

	identities = `{"identities": [
  {"name": "writer", "credentials": [{"accessKey": "` + accessKey + `", "secretKey": "` + secretKey + `"}], "actions": ["Admin", "Read", "Write", "List"]},
  {"name": "reader", "credentials": [{"accessKey": "` + readOnlyKey + `", "secretKey": "` + secretKey + `"}], "actions": ["Read", "List"]}]}`

	// ReadOnly, added after Env, selects credentials that cannot write.
	ReadOnly = "AWS_ACCESS_KEY_ID=" + readOnlyKey

	startTimeout = 90 * time.Second
)

// Server is a running SeaweedFS. Its methods act on objects of Bucket.
type Server struct {
	URL string // the S3 endpoint

	client *minio.Client
	dir    string
	ports  []string
	cmd    *exec.Cmd
	exited chan struct{}
}

// Env returns the variables that point a client at endpoint with the server's
// static keys, and keep it from looking for credentials anywhere else.
func Env(endpoint string) []string {
	return []string{
		"AWS_ENDPOINT_URL_S3=" + endpoint,
		"AWS_ACCESS_KEY_ID=" + accessKey,
		"AWS_SECRET_ACCESS_KEY=" + secretKey,
		"AWS_REGION=" + region,
		"AWS_EC2_METADATA_DISABLED=true",
	}
}

// Start returns once Bucket takes writes. The caller must call Close.
func Start(ctx context.Context) (*Server, error) {
	bin, err := harness.Conda("seaweedfs", "seaweedfs=4.18")
	if err != nil {
		return nil, err
	}
	// Another test's connection may take a free port before the server binds it.
	for try := 1; ; try++ {
		if s, err := startOnce(ctx, bin); err == nil || try == 3 || !strings.Contains(err.Error(), "address already in use") {
			return s, err
		}
	}
}

func startOnce(ctx context.Context, bin string) (*Server, error) {
	dir, err := os.MkdirTemp("", "seaweed")
	if err != nil {
		return nil, err
	}
	s := &Server{dir: dir}
	if err := s.start(ctx, filepath.Join(bin, "weed")); err != nil {
		log, _ := os.ReadFile(filepath.Join(dir, "log"))
		s.Close()
		return nil, fmt.Errorf("start SeaweedFS: %w\n%s", err, log[max(0, len(log)-16000):])
	}
	return s, nil
}

func (s *Server) start(ctx context.Context, weed string) error {
	config := filepath.Join(s.dir, "s3.json")
	if err := os.WriteFile(config, []byte(identities), 0o600); err != nil {
		return err
	}
	args := []string{
		"server", "-dir=" + s.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1",
		"-s3", "-s3.config=" + config, "-s3.port.iceberg=0", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=100MiB",
		"-filer.localSocket=" + filepath.Join(s.dir, "filer.sock"), "-s3.localSocket=" + filepath.Join(s.dir, "s3.sock"),
	}
	flags := []string{"s3.port", "s3.port.grpc", "master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc"}
	ports, err := FreePorts(len(flags))
	if err != nil {
		return err
	}
	s.ports = ports
	for i, flag := range flags {
		args = append(args, "-"+flag+"="+ports[i])
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(weed, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = s.dir, []string{"HOME=" + s.dir}, log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd, s.exited = cmd, make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(s.exited)
	}()

	host := "127.0.0.1:" + ports[0]
	s.URL = "http://" + host
	s.client, err = minio.New(host, &minio.Options{Creds: credentials.NewStaticV4(accessKey, secretKey, ""), Region: region, MaxRetries: 1})
	if err != nil {
		return err
	}
	return s.awaitWrites(ctx)
}

func (s *Server) awaitWrites(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		_ = s.client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{}) // the write below tells
		// A new server takes one write, then holds the next for some 15 s while it adds volumes.
		err := errors.Join(s.Put(ctx, "ready", []byte("1")), s.Put(ctx, "ready", []byte("2")))
		if err == nil {
			return s.Delete(ctx, "ready")
		}
		select {
		case <-s.exited:
			return errors.New("it exited")
		case <-ctx.Done():
			return err
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// FreePorts returns n different loopback ports that were free a moment ago,
// for servers that cannot pick their own.
func FreePorts(n int) ([]string, error) {
	var ports []string
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}

// Close kills the server, which takes long over SIGTERM, and removes its data.
func (s *Server) Close() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		<-s.exited
	}
	_ = os.RemoveAll(s.dir)
	for _, port := range s.ports {
		// No flag moves these sockets.
		sockets, _ := filepath.Glob("/tmp/seaweedfs-*-" + port + ".sock")
		for _, socket := range sockets {
			_ = os.Remove(socket)
		}
	}
}

// Put writes an object.
func (s *Server) Put(ctx context.Context, name string, data []byte) error {
	_, err := s.client.PutObject(ctx, Bucket, name, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
	return err
}

// Get reads an object.
func (s *Server) Get(ctx context.Context, name string) ([]byte, error) {
	object, err := s.client.GetObject(ctx, Bucket, name, minio.GetObjectOptions{})
	if err != nil {
		return nil, err
	}
	defer object.Close()
	return io.ReadAll(object)
}

// Delete removes an object.
func (s *Server) Delete(ctx context.Context, name string) error {
	return s.client.RemoveObject(ctx, Bucket, name, minio.RemoveObjectOptions{})
}

// List names the objects below a prefix.
func (s *Server) List(ctx context.Context, prefix string) ([]string, error) {
	var names []string
	for object := range s.client.ListObjectsIter(ctx, Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		if object.Err != nil {
			return nil, object.Err
		}
		names = append(names, object.Key)
	}
	return names, nil
}
