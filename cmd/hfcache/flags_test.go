package main

import (
	"testing"
	"time"

	"hfcache/storage"
)

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{"90s": 90 * time.Second, "7d": 168 * time.Hour, "1.5d": 36 * time.Hour, "1d 12h": 36 * time.Hour, "0": 0} {
		var d durationFlag
		if err := d.Set(text); err != nil || time.Duration(d) != want {
			t.Errorf("%q: got %s, %v", text, &d, err)
		}
	}
	for _, text := range []string{"", "5", "-1s", "d", "1d-1h", "1w"} {
		if err := new(durationFlag).Set(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestAmounts(t *testing.T) {
	for text, want := range map[string]storage.Amount{
		"500GB": {Bytes: 500e9}, "1.5 TiB": {Bytes: 3 << 39}, "500Gi": {Bytes: 500 << 30}, " 80% ": {Percent: 80}, "0": {},
	} {
		var a amountFlag
		if err := a.Set(text); err != nil || a.Amount != want {
			t.Errorf("%q: got %+v, %v", text, a.Amount, err)
		}
	}
	for _, text := range []string{"", "-1GB", "1,5TB", "101%", "NaN%", "lots", "9999EB"} {
		if err := new(amountFlag).Set(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
