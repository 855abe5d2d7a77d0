package hub

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// errUnsatisfiable means that a range starts beyond the end of the file.
var errUnsatisfiable = errors.New("the range starts beyond the end of the file")

// Range is the part of a file that a request asks for.
type Range struct {
	Off, Len int64
	Partial  bool // a Range header applies: answer 206
	Open     bool // it was written "N-", as a resuming client does
}

// ParseRange applies a Range header to a file of the given size. As HTTP
// allows, one that is malformed, of another unit or about an empty file selects
// the whole file. Several ranges select the span that covers them.
func ParseRange(header string, size int64) (Range, error) {
	whole := Range{Len: size}
	unit, specs, _ := strings.Cut(header, "=")
	if size == 0 || !strings.EqualFold(strings.TrimSpace(unit), "bytes") {
		return whole, nil
	}
	start, end, open := size, int64(0), false
	for spec := range strings.SplitSeq(specs, ",") {
		left, right, dashed := strings.Cut(strings.TrimSpace(spec), "-")
		first, hasFirst := parseOffset(left)
		last, hasLast := parseOffset(right)
		switch {
		case !dashed:
			return whole, nil
		case left == "" && hasLast:
			first, last = max(0, size-last), size-1
		case hasFirst && right == "":
			last, open = size-1, true
		case !hasFirst || !hasLast || last < first:
			return whole, nil
		}
		if first < size {
			start, end = min(start, first), max(end, min(last, size-1)+1)
		}
	}
	if start == size {
		return Range{}, errUnsatisfiable
	}
	return Range{Off: start, Len: end - start, Partial: true, Open: open}, nil
}

// parseOffset reads decimal digits. A number too large saturates.
func parseOffset(s string) (int64, bool) {
	if s == "" || strings.ContainsFunc(s, func(r rune) bool { return r < '0' || r > '9' }) {
		return 0, false
	}
	n, err := strconv.ParseInt(s, 10, 64)
	if err != nil {
		return math.MaxInt64, true
	}
	return n, true
}

// parseContentRange reads "bytes first-last/size".
func parseContentRange(header string) (first, last, size int64, ok bool) {
	span, total, _ := strings.Cut(strings.TrimPrefix(header, "bytes "), "/")
	from, to, _ := strings.Cut(span, "-")
	first, okFirst := parseOffset(from)
	last, okLast := parseOffset(to)
	size, okSize := parseOffset(total)
	return first, last, size, okFirst && okLast && okSize && first <= last
}

// nextLink returns the target of the rel="next" entry of a Link header, or "".
func nextLink(header string) string {
	for {
		_, rest, ok := strings.Cut(header, "<")
		if !ok {
			return ""
		}
		target, rest, ok := strings.Cut(rest, ">")
		if !ok {
			return ""
		}
		params, _, _ := strings.Cut(rest, "<")
		for param := range strings.FieldsFuncSeq(params, func(r rune) bool { return r == ';' || r == ',' }) {
			name, value, _ := strings.Cut(param, "=")
			if !strings.EqualFold(strings.TrimSpace(name), "rel") {
				continue
			}
			for rel := range strings.FieldsSeq(strings.ReplaceAll(value, `"`, " ")) {
				if strings.EqualFold(rel, "next") {
					return target
				}
			}
		}
		header = rest
	}
}

// RateWindow is the five minutes over which the Hub counts requests, with some slack.
const RateWindow = 5*time.Minute + 15*time.Second

// maxWindow bounds how long upstream can tell us to stay away.
const maxWindow = 15 * time.Minute

// parseRateLimit reads `RateLimit: "api";r=0;t=30`. left is -1 without one.
func parseRateLimit(h http.Header) (left int64, reset time.Duration) {
	left = -1
	for param := range strings.SplitSeq(h.Get("RateLimit"), ";") {
		name, value, _ := strings.Cut(strings.TrimSpace(param), "=")
		n, ok := parseOffset(value)
		if ok && name == "r" {
			left = n
		} else if ok && name == "t" {
			reset = seconds(n)
		}
	}
	return left, reset
}

// retryAfter is how long a response asks us to wait, or 0.
func retryAfter(h http.Header) time.Duration {
	var wait time.Duration
	if n, ok := parseOffset(h.Get("Retry-After")); ok {
		wait = seconds(n)
	} else if at, err := http.ParseTime(h.Get("Retry-After")); err == nil {
		wait = min(max(0, time.Until(at)), maxWindow)
	}
	if left, reset := parseRateLimit(h); left == 0 {
		wait = max(wait, reset)
	}
	return wait
}

func seconds(n int64) time.Duration {
	return time.Duration(min(n, int64(maxWindow/time.Second))) * time.Second
}

// bareETag strips the quotes and the weak mark.
func bareETag(etag string) string { return strings.Trim(strings.TrimPrefix(etag, "W/"), `"`) }
