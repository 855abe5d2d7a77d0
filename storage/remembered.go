package storage

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
)

const limitsRecord = "limits"

type rememberedLimits struct {
	MaxSize Amount  `json:"max_size"`
	MinFree *Amount `json:"min_free,omitempty"`
}

// RememberLimits notes this Store's limits in the directory, for RecallLimits.
func (s *Store) RememberLimits() error {
	limits := rememberedLimits{s.cfg.MaxSize, s.cfg.MinFree}
	data, _ := json.Marshal(limits) // plain data
	old, err := s.Record(limitsRecord)
	if bytes.Equal(old, data) || errors.Is(err, fs.ErrNotExist) && limits == (rememberedLimits{}) {
		return nil
	}
	return s.PutRecord(limitsRecord, data)
}

// RecallLimits takes the limits that this Store was not given from the last
// server on the directory. It must be called before any other method.
func (s *Store) RecallLimits() {
	var limits rememberedLimits
	if data, err := s.Record(limitsRecord); err != nil || json.Unmarshal(data, &limits) != nil {
		return
	}
	if s.cfg.MaxSize == (Amount{}) {
		s.cfg.MaxSize = limits.MaxSize
	}
	if s.cfg.MinFree == nil {
		s.cfg.MinFree = limits.MinFree
	}
}
