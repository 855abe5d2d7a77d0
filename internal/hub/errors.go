package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"hfcache/internal/capacity"
	"hfcache/internal/plain"
	"hfcache/internal/retry"
)

// Error is an answer other than success, from upstream or in its place. Its
// fields are what a client needs to raise the right exception.
type Error struct {
	Status  int       `json:"status"`
	Code    string    `json:"code,omitempty"`
	Message string    `json:"message"`
	Commit  string    `json:"commit,omitempty"` // with EntryNotFound
	RetryAt time.Time `json:"-"`                // when upstream said to come back
	// Permanent marks an outage that asking again will not end.
	Permanent bool `json:"-"`
	// Doubtful marks an error that may not be upstream's own. It is passed on if
	// there is nothing better, but nothing may be concluded from it or kept.
	Doubtful bool   `json:"-"`
	Origin   Origin `json:"-"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an Error of hfcache's own.
func Errorf(status int, format string, args ...any) *Error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// StatusOf returns the HTTP status of err, or 0 if it has none.
func StatusOf(err error) int {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Status
	}
	return 0
}

// CodeOf returns the X-Error-Code of err, or "".
func CodeOf(err error) string {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return ""
}

// IsOutage reports whether upstream failed to answer, as opposed to saying no. A spent
// quota is an outage too: it says nothing about the file, or about who may read it.
func IsOutage(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && isOutage(e.Status, e.Code)
}

func isOutage(status int, code string) bool {
	serverFailed := status >= http.StatusInternalServerError && status != http.StatusNotImplemented
	return serverFailed || retry.TransientStatus(status) || isOverAllowance(status, code)
}

// isOutageResponse is IsOutage for a response that has not been read.
func isOutageResponse(resp *http.Response) bool {
	return resp.StatusCode >= http.StatusBadRequest && isOutage(resp.StatusCode, resp.Header.Get(HeaderErrorCode))
}

// statusBandwidthExceeded is what web hosts, and so some mirrors, send in place of 402.
const statusBandwidthExceeded = 509

// isOverAllowance reports whether an account has used up its downloads. Unlike a rate
// limit, that lasts for days.
func isOverAllowance(status int, code string) bool {
	return status == http.StatusPaymentRequired || status == statusBandwidthExceeded || code == CodeEgressLimit
}

// IsDoubtful reports whether err is an Error with Doubtful set.
func IsDoubtful(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Doubtful
}

// IsRefusal reports whether upstream said that the caller may not have something.
func IsRefusal(err error) bool {
	if IsOutage(err) || IsDoubtful(err) {
		return false
	}
	status := StatusOf(err)
	return status == http.StatusUnauthorized || status == http.StatusForbidden ||
		status == http.StatusUnavailableForLegalReasons || CodeOf(err) == CodeRepoNotFound
}

// Retry classifies e for package retry.
func (e *Error) Retry() (after time.Duration, ok bool) {
	if e.Permanent || !retry.TransientStatus(e.Status) {
		return 0, false
	}
	return max(0, time.Until(e.RetryAt)), true
}

// Retry calls op again after each transient error, until deadline. A call that is
// merely slow is waited for. Once upstream has been down for longer than retries
// could bridge, they stop, since they would only add to its load.
func Retry[T any](ctx context.Context, c *Client, deadline time.Time, op func() (T, error)) (T, error) {
	worthwhile := func(_ error, after time.Duration) bool {
		if after == 0 && c.DownFor() > max(time.Until(deadline), longOutage) {
			return false
		}
		return capacity.BeginWait(ctx) == nil
	}
	return retry.Do(ctx, retry.Policy{First: 400 * time.Millisecond, Longest: 4 * time.Second, Deadline: deadline, Allow: worthwhile}, op)
}

// longOutage is about as long as a client's request is retried for.
const longOutage = 7 * time.Second

const (
	maxErrorBody    = 16 << 10
	maxErrorMessage = 1000
	badCredentials  = "Invalid credentials in Authorization header"
)

// IsBareUnauthorized reports whether a response is the Hub's way of hiding a
// repo. Python reads it so only over https, and otherwise needs CodeRepoNotFound.
func IsBareUnauthorized(resp *http.Response) bool {
	return resp.StatusCode == http.StatusUnauthorized && resp.Header.Get(HeaderErrorCode) == "" &&
		resp.Header.Get(HeaderErrorMessage) != badCredentials
}

// responseError describes a failed response. It reads some of the body.
func responseError(resp *http.Response) *Error {
	e := &Error{Status: resp.StatusCode, Code: resp.Header.Get(HeaderErrorCode), Message: resp.Header.Get(HeaderErrorMessage)}
	if commit := resp.Header.Get(HeaderCommit); IsCommit(commit) {
		e.Commit = commit
	}
	var body struct {
		Error string `json:"error"`
	}
	if json.NewDecoder(io.LimitReader(resp.Body, maxErrorBody)).Decode(&body) == nil && e.Message == "" {
		e.Message = body.Error
	}
	e.Message = strings.ToValidUTF8(e.Message[:min(len(e.Message), maxErrorMessage)], "")
	if e.Message == "" || IsOutage(e) {
		e.Message = strings.TrimSuffix(fmt.Sprintf("upstream %s answered %d %s: %s",
			resp.Request.URL.Host, e.Status, http.StatusText(e.Status), e.Message), ": ")
	}
	if IsBareUnauthorized(resp) && e.Message != badCredentials {
		e.Code = CodeRepoNotFound
	}
	if e.Status == http.StatusUnauthorized && strings.HasPrefix(resp.Header.Get("WWW-Authenticate"), "Basic") && resp.Header.Get(HeaderErrorMessage) == "" {
		e.Code, e.Message = "", e.Message+" (if it wants a user and password, give them as --upstream https://user:password@host)"
	}
	if wait := retryAfter(resp.Header); wait > 0 {
		e.RetryAt = time.Now().Add(wait)
	}
	e.Permanent = isOverAllowance(e.Status, e.Code)
	e.Doubtful = resp.Header.Get(HeaderDoubtful) != ""
	return e
}

// networkError describes a failed exchange without its URL, which may be signed.
func networkError(host string, err error) *Error {
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err
	}
	return Errorf(http.StatusBadGateway, "upstream %s is unreachable: %s", host, plain.Error(err.Error()))
}

// protocolError describes an answer that no retry will make usable.
func protocolError(format string, args ...any) *Error {
	e := Errorf(http.StatusBadGateway, format, args...)
	e.Permanent = true
	return e
}
