package hubtest

import (
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// modified is the date of everything, so that answers are repeatable.
const modified = "2025-01-02T03:04:05.000Z"

// mask hides a hash from a caller who may not read the file.
func (v view) mask(hash string) string {
	if v.mayRead() || hash == "" {
		return hash
	}
	return strings.Repeat("*", len(hash))
}

func serveInfo(x *exchange, v view) {
	var gated any = false
	if v.visibility == Gated {
		gated = "manual"
	}
	author, _, _ := strings.Cut(v.id, "/")
	info := object{
		"_id": v.repo.identity, "id": v.id, "author": author, "sha": v.commit.id,
		"private": v.visibility == Private, "gated": gated, "disabled": false,
		"createdAt": modified, "lastModified": modified, "downloads": 0, "likes": 0, "tags": []string{},
		"siblings": siblings(v, x.flag("blobs")),
	}
	if v.kind == "models" {
		info["modelId"] = v.id
	}
	query := x.r.URL.Query()
	if expand := slices.Concat(query["expand"], query["expand[]"]); len(expand) > 0 {
		maps.DeleteFunc(info, func(key string, _ any) bool { return key != "_id" && key != "id" && !slices.Contains(expand, key) })
	}
	x.json(info)
}

// maxSiblings is about where the Hub cuts the files in repo info short, without a word.
const maxSiblings = 100_000

func siblings(v view, blobs bool) any {
	type sibling struct {
		Name   string `json:"rfilename"`
		BlobID string `json:"blobId,omitempty"`
		Size   *int64 `json:"size,omitempty"`
		LFS    object `json:"lfs,omitempty"`
	}
	list := make([]sibling, 0, min(len(v.commit.files), maxSiblings))
	for _, name := range v.commit.tree().all {
		f := v.commit.files[name]
		if f == nil || f.oddType != "" {
			continue
		}
		s := sibling{Name: name}
		if blobs {
			s.BlobID, s.Size = f.OID(), &f.size
			if f.lfs {
				s.LFS = object{"sha256": v.mask(f.SHA256()), "size": f.size, "pointerSize": len(f.Pointer())}
			}
		}
		if list = append(list, s); len(list) == maxSiblings {
			break
		}
	}
	return list
}

type entry struct {
	Type       string `json:"type"`
	OID        string `json:"oid"`
	Size       int64  `json:"size"`
	LFS        object `json:"lfs,omitempty"`
	XetHash    string `json:"xetHash,omitempty"`
	Path       string `json:"path"`
	LastCommit object `json:"lastCommit,omitempty"`
}

func entries(v view, names []string, expand bool) []entry {
	list := make([]entry, len(names))
	for i, name := range names {
		e := &list[i]
		if f := v.commit.files[name]; f == nil {
			*e = entry{Type: "directory", OID: sha1Hex(v.commit.id + name), Path: name}
		} else if f.oddType != "" {
			*e = entry{Type: f.oddType, Path: name}
		} else {
			*e = entry{Type: "file", OID: f.OID(), Size: f.size, XetHash: v.mask(f.XetHash()), Path: name}
			if f.lfs {
				e.LFS = object{"oid": v.mask(f.SHA256()), "size": f.size, "pointerSize": len(f.Pointer())}
			}
		}
		if expand {
			e.LastCommit = object{"id": v.commit.id, "title": "Update", "date": modified}
		}
	}
	return list
}

func (h *Hub) serveTree(x *exchange, v view) {
	dir, t := strings.TrimSuffix(v.path(), "/"), v.commit.tree()
	names, ok := t.children[dir]
	if !ok {
		x.fail(http.StatusNotFound, "EntryNotFound", dir+" does not exist on "+quote(v.revision()))
		return
	}
	if x.flag("recursive") {
		names = t.below(dir)
	}
	h.mu.RLock()
	size := h.pageSize
	h.mu.RUnlock()
	if x.flag("expand") {
		size = min(size, 100)
	}
	query := x.r.URL.Query()
	if limit, err := strconv.Atoi(query.Get("limit")); err == nil && limit > 0 {
		size = min(size, limit)
	}
	from, err := base64.URLEncoding.DecodeString(query.Get("cursor"))
	if err != nil {
		x.fail(http.StatusBadRequest, "", "Invalid cursor")
		return
	}
	first, _ := slices.BinarySearch(names, string(from))
	if names = names[first:]; len(names) > size {
		query.Set("limit", strconv.Itoa(size))
		query.Set("cursor", base64.URLEncoding.EncodeToString([]byte(names[size])))
		x.w.Header().Set("Link", "<"+h.URL+x.path+"?"+query.Encode()+`>; rel="next"`)
		names = names[:size]
	}
	x.json(entries(v, names, x.flag("expand")))
}

func servePathsInfo(x *exchange, v view) {
	var request struct {
		Paths  []string
		Expand bool
	}
	switch {
	case x.r.Method != http.MethodPost:
		x.fail(http.StatusNotFound, "", "paths-info takes a POST")
		return
	case strings.HasPrefix(x.r.Header.Get("Content-Type"), "application/json"):
		if !x.decode(&request) {
			return
		}
	default:
		request.Expand = isTrue(x.r.PostFormValue("expand"))
		request.Paths = x.r.PostForm["paths"]
	}
	found := slices.DeleteFunc(request.Paths, func(name string) bool {
		_, exists := slices.BinarySearch(v.commit.tree().all, name)
		return !exists
	})
	x.json(entries(v, found, request.Expand))
}

func (h *Hub) serveRefs(x *exchange, v view) {
	h.mu.RLock()
	refs := maps.Clone(v.repo.refs)
	h.mu.RUnlock()
	under := func(prefix string) []object {
		list := []object{}
		for _, ref := range slices.Sorted(maps.Keys(refs)) {
			if name, ok := strings.CutPrefix(ref, prefix); ok {
				list = append(list, object{"name": name, "ref": ref, "targetCommit": refs[ref].id})
			}
		}
		return list
	}
	answer := object{"branches": under("refs/heads/"), "tags": under("refs/tags/"), "converts": under("refs/convert/")}
	if x.flag("include_prs") {
		answer["pullRequests"] = under("refs/pr/")
	}
	x.json(answer)
}
