package pick

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"hfcache/internal/hub"
	"hfcache/prefetch/textfile"
)

const modelConfig = "config.json"

// config decodes a JSON file of the repo, if it has it. A field of another kind than
// v has for it stays empty.
func (ch *chooser) config(path string, v any) {
	content := ch.read(path)
	if content == nil {
		return
	}
	err := textfile.File{Name: path, Text: string(content)}.JSON(v)
	if _, otherShape := errors.AsType[*textfile.ShapeError](err); err != nil && !otherShape {
		ch.doubtf("any files and repos that its config names are left out: %v", err)
	}
}

// classNames lists the strings in an auto_map, which is a mapping or a list at each level.
func classNames(value any) (names []string) {
	switch value := value.(type) {
	case string:
		return []string{strings.TrimSpace(value)}
	case map[string]any:
		return classNames(slices.Collect(maps.Values(value)))
	case []any:
		for _, item := range value {
			names = append(names, classNames(item)...)
		}
	}
	return names
}

// remoteCode follows auto_map values of the form owner/name--module.Class, and
// the others too if the code has a revision of its own.
func (ch *chooser) remoteCode(m Model) {
	ids := map[string]bool{}
	for _, path := range []string{modelConfig, "tokenizer_config.json", "preprocessor_config.json", "processor_config.json"} {
		var config struct {
			AutoMap any `json:"auto_map"`
		}
		ch.config(path, &config)
		for _, class := range classNames(config.AutoMap) {
			if id, _, elsewhere := strings.Cut(class, "--"); elsewhere {
				ids[id] = true
			} else if class != "" && m.CodeRevision != "" {
				ids[ch.need.Repo.ID] = true
			}
		}
	}
	need := Need{Revision: m.CodeRevision, Include: []string{"*.py"}}
	if m.DistrustsCode {
		need.Optional = "if that trusts remote code"
	}
	for _, id := range slices.Sorted(maps.Keys(ids)) {
		if id != ch.need.Repo.ID || m.CodeRevision != "" {
			ch.link(RoleCode, id, need)
		}
	}
}

// otherModels follows a config to the models that are loaded with it: the one that a
// speculators repo drafts for, and the parts of an Ultravox model.
func (ch *chooser) otherModels(m Model) {
	var config struct {
		Speculators struct {
			Verifier struct {
				ID string `json:"name_or_path"`
			}
		} `json:"speculators_config"`
		TextModel  string `json:"text_model_id"`
		AudioModel string `json:"audio_model_id"`
	}
	ch.config(modelConfig, &config)
	ids := []string{config.TextModel, config.AudioModel}
	// Used as a draft, a speculators repo runs beside the model that the job names instead.
	if ch.need.Origin.Role != RoleDraft {
		ids = append(ids, config.Speculators.Verifier.ID)
	}
	m.GGUF, m.CodeRevision, m.DraftFolder, m.DraftMethod = "", "", "", ""
	for _, id := range ids {
		ch.link(RoleModel, strings.TrimSpace(id), Need{Model: &m})
	}
}

func (ch *chooser) link(role Role, id string, need Need) {
	if IsLocal(id) {
		return
	}
	var err error
	if need.Repo, err = ParseID(hub.Model, id); err != nil {
		ch.doubtf("its config names another repo, but %v", err)
		return
	}
	need.Origin = Origin{Role: role, Via: ch.need.Repo.String()}
	ch.Choice.Needs = append(ch.Choice.Needs, need)
}
