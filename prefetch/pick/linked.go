package pick

import (
	"maps"
	"slices"
	"strings"

	"hfcache/internal/hub"
	"hfcache/prefetch/textfile"
)

const modelConfig = "config.json"

// config returns Null for a file that is absent or is not JSON.
func (ch *chooser) config(path string) textfile.Node {
	content := ch.read(path)
	if content == nil {
		return textfile.Node{}
	}
	root, err := textfile.File{Name: path, Text: string(content)}.JSON()
	if err != nil {
		ch.notef("any repos that its config names are left out: %v", err)
	}
	return root
}

// remoteCode follows auto_map values of the form owner/name--module.Class, and
// the others too if the code has a revision of its own.
func (ch *chooser) remoteCode(m Model) {
	ids := map[string]bool{}
	for _, path := range []string{modelConfig, "tokenizer_config.json", "preprocessor_config.json", "processor_config.json"} {
		autoMap := ch.config(path).Get("auto_map")
		classes := autoMap.Items
		for _, field := range autoMap.Fields {
			classes = append(classes, field.Value.Each()...)
		}
		for _, class := range classes {
			if id, _, elsewhere := strings.Cut(class.Text, "--"); elsewhere {
				ids[id] = true
			} else if class.Text != "" && m.CodeRevision != "" {
				ids[ch.need.Repo.ID] = true
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(ids)) {
		if id != ch.need.Repo.ID || m.CodeRevision != "" {
			ch.link(RoleCode, id, Need{Revision: m.CodeRevision, Include: []string{"*.py"}, Optional: m.DistrustsCode})
		}
	}
}

// verifier follows a speculators repo to the model that it drafts for. Used as
// a draft, it runs beside the model that the job names instead.
func (ch *chooser) verifier(m Model) {
	if ch.need.Origin.Role != RoleDraft {
		id := ch.config(modelConfig).Get("speculators_config").Get("verifier").Get("name_or_path").Text
		m.GGUF, m.CodeRevision = "", ""
		ch.link(RoleModel, id, Need{Model: &m})
	}
}

func (ch *chooser) link(role Role, id string, need Need) {
	if IsLocal(id) {
		return
	}
	var err error
	if need.Repo, err = ParseID(hub.Model, id); err != nil {
		ch.notef("its config names another repo, but %v", err)
		return
	}
	need.Origin = Origin{Role: role, Via: ch.need.Repo.String()}
	ch.Choice.Needs = append(ch.Choice.Needs, need)
}
