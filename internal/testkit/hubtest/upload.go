package hubtest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
)

// lfsThreshold is the size from which an upload goes to LFS whatever its name.
const lfsThreshold = 10 << 20

func (h *Hub) serveCreate(x *exchange) {
	var request struct {
		Name, Organization, Type, Visibility string
		Private                              bool
	}
	if !h.requireToken(x) || !x.decode(&request) {
		return
	}
	if request.Organization == "" {
		request.Organization = "tester"
	}
	name := request.Organization + "/" + request.Name
	if request.Type != "" {
		name = request.Type + "s/" + name
	}
	repo, created := h.addRepo(name, nil, func(r *Repo) {
		if r.Grant(x.seen.Token); request.Private || request.Visibility == "private" {
			r.SetVisibility(Private)
		}
	})
	answer := object{"url": h.URL + "/" + repo.Name(), "name": repo.ID()}
	if !created {
		answer["error"] = "You already created this repo"
		x.sendJSON(http.StatusConflict, "application/json; charset=utf-8", answer)
		return
	}
	x.json(answer)
}

func (h *Hub) requireWrite(x *exchange, v view) bool {
	if !h.requireToken(x) {
		return false
	}
	if !v.granted {
		x.fail(http.StatusForbidden, "", "You do not have write access to this repo.")
	}
	return v.granted
}

func (h *Hub) serveWrite(x *exchange, v view) {
	if !h.requireWrite(x, v) {
		return
	}
	switch v.verb {
	case "xet-write-token":
		h.serveXetToken(x)
	case "preupload":
		servePreupload(x)
	default:
		h.serveCommit(x, v)
	}
}

func servePreupload(x *exchange) {
	var request struct {
		Files []struct {
			Path string
			Size int64
		}
	}
	if !x.decode(&request) {
		return
	}
	files := []object{}
	for _, f := range request.Files {
		mode := "regular"
		if f.Size >= lfsThreshold || slices.Contains([]string{".bin", ".safetensors", ".gguf", ".parquet"}, path.Ext(f.Path)) {
			mode = "lfs"
		}
		files = append(files, object{"path": f.Path, "uploadMode": mode, "shouldIgnore": false})
	}
	x.json(object{"files": files})
}

func (h *Hub) serveCommit(x *exchange, v view) {
	changes, err := h.readCommit(x.r.Body, v.commit)
	if err != nil {
		x.fail(http.StatusBadRequest, "", err.Error())
		return
	}
	id := v.repo.Commit(v.revision(), changes)
	x.json(object{"success": true, "commitOid": id, "commitUrl": h.URL + "/" + v.repo.Name() + "/commit/" + id, "hookOutput": ""})
}

// readCommit turns the lines of an NDJSON commit into changes to parent.
func (h *Hub) readCommit(lines io.Reader, parent *commit) (Files, error) {
	changes := Files{}
	for decoder := json.NewDecoder(lines); ; {
		var line struct {
			Key   string
			Value struct {
				Path, OID string
				Content   []byte
			}
		}
		if err := decoder.Decode(&line); errors.Is(err, io.EOF) {
			return changes, nil
		} else if err != nil {
			return nil, fmt.Errorf("invalid commit: %w", err)
		}
		switch name := line.Value.Path; line.Key {
		case "file":
			changes[name] = Git(line.Value.Content)
		case "lfsFile":
			if changes[name] = h.object(line.Value.OID); changes[name] == nil {
				return nil, fmt.Errorf("the LFS object of %s was not uploaded", name)
			}
		case "deletedFile":
			changes[name] = nil
		case "deletedFolder":
			for _, below := range parent.tree().below(strings.TrimSuffix(name, "/")) {
				changes[below] = nil
			}
		}
	}
}

func (h *Hub) object(sha256 string) *File {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.objects[sha256]
}

// serveUpload takes the PUT of an LFS object.
func (h *Hub) serveUpload(x *exchange, sha256 string) {
	content, err := io.ReadAll(x.r.Body)
	f := LFS(content)
	if err != nil || x.r.Method != http.MethodPut || f.SHA256() != sha256 {
		x.send(http.StatusBadRequest, "text/plain", []byte("Expected a PUT of the content with this digest"))
		return
	}
	h.mu.Lock()
	h.objects[sha256] = f
	h.mu.Unlock()
	x.send(http.StatusOK, "text/plain", nil)
}

type lfsObject struct {
	OID  string
	Size int64
}

func (h *Hub) serveLFS(x *exchange, v view) {
	x.w.Header().Set("LFS-Authenticate", `Basic realm="Git LFS"`)
	switch strings.Join(v.args, "/") {
	case "objects/batch":
		h.serveBatch(x, v)
	case "objects/verify":
		var o lfsObject
		if !x.decode(&o) {
			return
		}
		if f := h.object(o.OID); f == nil || f.size != o.Size {
			x.fail(http.StatusNotFound, "", "Object does not exist")
			return
		}
		x.json(object{})
	default:
		x.fail(http.StatusNotFound, "", "Not an LFS route")
	}
}

// serveBatch offers only the basic transfer, and for download only objects that
// some commit of this repo holds.
func (h *Hub) serveBatch(x *exchange, v view) {
	var request struct {
		Operation string
		Objects   []lfsObject
	}
	if !x.requireAccess(v) || !x.decode(&request) {
		return
	}
	upload := request.Operation == "upload"
	if upload && !h.requireWrite(x, v) {
		return
	}
	objects := []object{}
	for _, o := range request.Objects {
		h.mu.RLock()
		f := v.repo.objects[o.OID]
		h.mu.RUnlock()
		answer := object{"oid": o.OID, "size": o.Size}
		switch {
		case upload && f == nil:
			answer["authenticated"] = true
			answer["actions"] = object{
				"upload": object{"href": h.signURL("/uploads/" + o.OID)},
				"verify": object{"href": h.URL + "/" + v.repo.Name() + ".git/info/lfs/objects/verify"},
			}
		case upload:
		case f == nil:
			answer["error"] = object{"code": http.StatusNotFound, "message": "Object does not exist"}
		default:
			answer["size"], answer["authenticated"] = f.size, true
			answer["actions"] = object{"download": object{"href": h.signURL("/objects/" + o.OID)}}
		}
		objects = append(objects, answer)
	}
	x.sendJSON(http.StatusOK, "application/vnd.git-lfs+json", object{"transfer": "basic", "objects": objects})
}
