package hubtest

import (
	"crypto/sha1"
	"crypto/tls"
	"slices"
)

// Mirror lists the ways in which an upstream differs from the Hub. The zero
// value is the Hub itself.
type Mirror struct {
	// Prefix, such as "/artifactory/hf", comes before every route.
	Prefix string
	// Direct answers resolve with the file, not with a redirect.
	Direct bool
	// ETag other than HubETag implies Direct, and drops the X-Linked and Xet headers.
	ETag ETagForm
	// MissingStatus, such as 403 or 404, is the bare answer to MissingRoutes.
	MissingStatus int
	// MissingRoutes holds any of "info", "revision", "tree", "paths-info",
	// "refs" and "auth-check". Empty means the whole API.
	MissingRoutes []string
	// ReadOnly answers 405 to every method but GET and HEAD, so to paths-info too.
	ReadOnly bool
	// NoErrorCodes leaves X-Error-Code and X-Error-Message off every error.
	NoErrorCodes bool
	// Bare leaves all of the Hub's headers off every error, and has no rate limits.
	Bare bool
	// NoCommit leaves X-Repo-Commit off resolve.
	NoCommit bool
	// BareGets names a file's commit and ETag only in the answer to HEAD.
	BareGets bool
	// TLS, if set, makes every host speak HTTPS, as the real ones do.
	TLS *tls.Config
}

// ETagForm is what a mirror sends as a file's ETag.
type ETagForm int

// The forms. All but HubETag come with no X-Linked-Etag to vouch for them.
const (
	HubETag       ETagForm = iota // sha256 for LFS files, else the git blob id
	GitSHA1ETag                   // the content hashed as a git blob
	PlainSHA1ETag                 // sha1 of the content
	SHA256ETag                    // sha256 of the content
	FalseHexETag                  // 64 hex digits that are no digest of the content
	WeakETag                      // W/"..."
	OpaqueETag                    // "size-something", as from a web server
)

func (m Mirror) direct() bool { return m.Direct || m.ETag != HubETag }

func (m Mirror) lacks(route string) bool {
	return m.MissingStatus != 0 && (len(m.MissingRoutes) == 0 || slices.Contains(m.MissingRoutes, route))
}

func (form ETagForm) of(f *File) string {
	switch form {
	case GitSHA1ETag:
		return quote(f.blobID())
	case PlainSHA1ETag:
		return quote(f.digest(sha1.New(), ""))
	case SHA256ETag:
		return quote(f.SHA256())
	case FalseHexETag:
		return quote(sha256Hex("etag " + f.SHA256()))
	case WeakETag:
		return "W/" + quote(sha256Hex("weak " + f.SHA256())[:27])
	case OpaqueETag:
		return quote(itoa(f.Size()) + "-" + sha256Hex("opaque " + f.SHA256())[:8])
	default:
		return quote(f.ETag())
	}
}
