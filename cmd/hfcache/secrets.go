package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"hfcache/prefetch/textfile"
)

// expand treats a path from a variable as huggingface_hub does.
func expand(path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		path = home + path[1:]
	}
	return os.Expand(path, func(name string) string { return cmp.Or(os.Getenv(name), "$"+name) })
}

// hfHome is where huggingface_hub keeps its files, or "" if there is no home directory.
func hfHome() string {
	home := expand(cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface")))
	if strings.HasPrefix(home, "~") {
		return ""
	}
	return home
}

// callerToken finds the user's token where huggingface_hub does.
func callerToken() (string, error) {
	token := cmp.Or(strings.TrimSpace(os.Getenv("HF_TOKEN")), strings.TrimSpace(os.Getenv("HUGGING_FACE_HUB_TOKEN")))
	path := expand(os.Getenv("HF_TOKEN_PATH"))
	if home := hfHome(); path == "" && home != "" {
		path = filepath.Join(home, "token")
	}
	if token != "" || path == "" {
		return token, checkSecret("HF_TOKEN", token)
	}
	token, err := readSecret(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return token, err
}

// secretFrom reads a secret from a file if one is named, and else from a variable.
func secretFrom(path, variable string) (string, error) {
	if path == "" {
		secret := strings.TrimSpace(os.Getenv(variable))
		return secret, checkSecret(variable, secret)
	}
	secret, err := readSecret(path)
	if err == nil && secret == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return secret, err
}

func readSecret(path string) (string, error) {
	text, err := readLine(path)
	if err != nil {
		return "", err
	}
	return text, checkSecret(path, text)
}

// checkSecret never repeats the secret in its error.
func checkSecret(source, secret string) error {
	if strings.ContainsFunc(secret, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return fmt.Errorf("%s must hold one line of text and nothing else", source)
	}
	return nil
}

// readLine reads a file of one line, however an editor has saved it.
func readLine(path string) (string, error) {
	file, err := textfile.Open(path)
	return strings.TrimSpace(file.Text), err
}
