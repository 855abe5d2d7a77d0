package hub

import "encoding/json"

// Info is what hfcache reads of a repo's info.
type Info struct {
	ID       string          `json:"id"`
	Identity string          `json:"_id"` // tells the repo from an earlier one of that name
	SHA      string          `json:"sha"`
	Private  json.RawMessage `json:"private"`
	Gated    json.RawMessage `json:"gated"`
	Disabled json.RawMessage `json:"disabled"`
}

// ParseInfo returns the zero Info for anything else than repo info.
func ParseInfo(body []byte) (info Info) {
	if json.Unmarshal(body, &info) != nil {
		return Info{}
	}
	return info
}

// Open reports whether the info says that anyone may read the repo's files.
func (i Info) Open() bool {
	return string(i.Private) == "false" && string(i.Gated) == "false" && string(i.Disabled) != "true"
}
