package hub

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"
)

// LFSContentType is the media type of git-lfs's batch API.
const LFSContentType = "application/vnd.git-lfs+json"

// LFSBatch is a request to git-lfs's batch API, or its answer.
type LFSBatch struct {
	Operation string          `json:"operation,omitempty"`
	Transfers []string        `json:"transfers,omitempty"`
	Transfer  string          `json:"transfer,omitempty"`
	Ref       json.RawMessage `json:"ref,omitempty"`
	HashAlgo  string          `json:"hash_algo,omitempty"`
	Objects   []LFSObject     `json:"objects"`
}

// LFSObject is one object of an LFSBatch.
type LFSObject struct {
	OID           string               `json:"oid"`
	Size          int64                `json:"size"`
	Authenticated bool                 `json:"authenticated,omitempty"`
	Actions       map[string]LFSAction `json:"actions,omitempty"`
	Error         json.RawMessage      `json:"error,omitempty"`
}

// LFSAction says where to transfer an object.
type LFSAction struct {
	Href      string            `json:"href"`
	Header    map[string]string `json:"header,omitempty"`
	ExpiresIn int64             `json:"expires_in,omitempty"`
}

// LFSDownload names the operation and the action that download.
const LFSDownload = "download"

// Confirmed reports whether upstream offers the object for download.
func (o LFSObject) Confirmed() bool {
	return IsHex(o.OID, 64) && o.Size >= 0 && o.Actions[LFSDownload].Href != "" && (len(o.Error) == 0 || string(o.Error) == "null")
}

// RememberLFS notes where upstream has told a caller to get a confirmed object.
func (c *Client) RememberLFS(caller Caller, o LFSObject) { _, _ = c.rememberLFS(caller, o) }

func (c *Client) rememberLFS(caller Caller, o LFSObject) (location, error) {
	action := o.Actions[LFSDownload]
	href, err := url.Parse(action.Href)
	if err != nil || href.Host == "" {
		return location{}, protocolError("upstream gave no usable URL for the LFS object %s", o.OID)
	}
	found := location{url: href, header: action.Header, until: time.Now().Add(locationTTL)}
	c.locations.Put(File{Caller: caller, LFS: o.OID}.locationKey(), found, 1)
	return found, nil
}

func (c *Client) locateLFS(ctx context.Context, f File) (location, error) {
	body, err := json.Marshal(LFSBatch{Operation: LFSDownload, Transfers: []string{"basic"}, Objects: []LFSObject{{OID: f.LFS, Size: f.Size}}})
	if err != nil {
		return location{}, err
	}
	reply, err := c.Ask(ctx, f.Caller, Query{Target: "/" + f.Repo.String() + ".git/info/lfs/objects/batch", Body: body, ContentType: LFSContentType})
	if err != nil {
		return location{}, err
	}
	var batch LFSBatch
	if json.Unmarshal(reply.Body, &batch) != nil || len(batch.Objects) != 1 || !batch.Objects[0].Confirmed() {
		return location{}, Errorf(http.StatusNotFound, "upstream does not offer the LFS object %s in %s", f.LFS, f.Repo)
	}
	return c.rememberLFS(f.Caller, batch.Objects[0])
}
