package bucket

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const credentialsTimeout = 10 * time.Second

// parseURL splits s3://name/prefix. The prefix is empty or ends in a slash.
func parseURL(raw string) (name, prefix string, err error) {
	rest, ok := strings.CutPrefix(raw, "s3://")
	if !ok || strings.ContainsAny(rest, "@?#") {
		// The text is not repeated: it may hold a key.
		return "", "", errors.New("a bucket is written s3://name/prefix, or file:///path for a folder; an endpoint goes in AWS_ENDPOINT_URL and keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	name, prefix, _ = strings.Cut(rest, "/")
	if strings.Contains(name, ":") {
		return "", "", fmt.Errorf("bucket name %q looks like a server; put that in AWS_ENDPOINT_URL", name)
	}
	if err := s3utils.CheckValidBucketName(name); err != nil {
		return "", "", fmt.Errorf("bucket name %q: %w", name, err)
	}
	prefix = strings.Trim(prefix, "/")
	if prefix == "" {
		return name, "", nil
	}
	if err := checkName(prefix); err != nil {
		return "", "", fmt.Errorf("bucket prefix: %w", err)
	}
	return name, prefix + "/", nil
}

// A connection is what the AWS variables say about reaching a store.
type connection struct {
	endpoint    *url.URL
	region      string // "" if they name none
	credentials *credentials.Credentials
	transport   *http.Transport
}

func newConnection() (*connection, error) {
	endpoint, err := url.Parse(cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil || (endpoint.Scheme != "http" && endpoint.Scheme != "https") ||
		endpoint.Host == "" || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" {
		return nil, errors.New("AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL must look like https://host:port, with no user and no path")
	}
	if (os.Getenv("AWS_ACCESS_KEY_ID") == "") != (os.Getenv("AWS_SECRET_ACCESS_KEY") == "") {
		return nil, errors.New("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither")
	}
	transport, err := minio.DefaultTransport(endpoint.Scheme == "https")
	if err != nil {
		return nil, fmt.Errorf("bucket transport: %w", err)
	}
	transport.MaxIdleConnsPerHost = 64
	return &connection{
		endpoint:    endpoint,
		region:      cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		credentials: credentials.New(&credentialChain{sources: credentialSources()}),
		transport:   transport,
	}, nil
}

func (c *connection) client(region string) (*minio.Core, error) {
	client, err := minio.NewCore(c.endpoint.Host, &minio.Options{
		Creds:      c.credentials,
		Secure:     c.endpoint.Scheme == "https",
		Transport:  c.transport,
		Region:     region,
		MaxRetries: 1, // one attempt: the caller retries a read, and uploads retry by themselves
	})
	if err != nil {
		return nil, fmt.Errorf("bucket endpoint: %w", err)
	}
	return client, nil
}

// credentialSources lists where to look, in the order of the AWS tools.
func credentialSources() []credentials.Provider {
	keys, profile := &credentials.EnvAWS{}, &credentials.FileAWSCredentials{}
	// Role credentials come from a link-local address, which no proxy can reach.
	role := &credentials.IAM{Client: &http.Client{Timeout: credentialsTimeout, Transport: &http.Transport{DisableKeepAlives: true}}}
	switch {
	case os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		role.Endpoint = os.Getenv("AWS_ENDPOINT_URL_STS")
		role.Client.Transport = &http.Transport{DisableKeepAlives: true, Proxy: http.ProxyFromEnvironment}
		return []credentials.Provider{keys, role}
	case os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "", os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") != "":
	case strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true"):
		return []credentials.Provider{keys, profile}
	default:
		role.Endpoint = strings.TrimRight(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "/")
	}
	return []credentials.Provider{keys, profile, role}
}

var errNoCredentials = errors.New("no AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use a profile or a role")

// credentialChain takes the first source that has keys. The library's own chain
// hides why each source failed and goes on unsigned, to a bare "Access Denied".
type credentialChain struct {
	sources []credentials.Provider
	current credentials.Provider
}

func (c *credentialChain) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	c.current = nil
	failure := errNoCredentials
	for _, source := range c.sources {
		value, err := source.RetrieveWithCredContext(cc)
		if err != nil {
			failure = fmt.Errorf("%w; %s", failure, err.Error()) // as text: a missing profile file is not a missing object
		} else if value.AccessKeyID != "" {
			c.current = source
			return value, nil
		}
	}
	return credentials.Value{}, failure
}

func (c *credentialChain) Retrieve() (credentials.Value, error) {
	return c.RetrieveWithCredContext(nil)
}

func (c *credentialChain) IsExpired() bool { return c.current == nil || c.current.IsExpired() }
