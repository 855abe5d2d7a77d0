// Package textfile reads the small files that people write, however their
// editor or shell saved them, and reports mistakes by file and line.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

// maxSize is the size of the largest file that is read.
const maxSize = 64 << 20

// File is decoded text, with "\n" line ends and no byte-order mark. It is UTF-8 but for
// what follows a '#'. Where that turns out to be no comment, YAML and JSON refuse it.
type File struct {
	Name string
	Text string
}

// Open reads the file at path.
func Open(path string) (File, error) {
	f, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer f.Close()
	return Read(path, f)
}

// Read takes UTF-8, unless a byte-order mark names another encoding. name is what errors call the file.
func Read(name string, r io.Reader) (File, error) {
	raw, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return File{}, err // it names the file
	}
	if len(raw) > maxSize {
		return File{}, fmt.Errorf("%s is larger than the limit of %d MiB: is it the right file?", name, maxSize>>20)
	}
	decoder := unicode.BOMOverride(transform.Nop)
	if bytes.HasPrefix(raw, []byte("\xff\xfe\x00\x00")) || bytes.HasPrefix(raw, []byte("\x00\x00\xfe\xff")) {
		decoder = utf32.UTF32(utf32.LittleEndian, utf32.UseBOM).NewDecoder() // BOMOverride lacks these two marks
	}
	decoded, _, err := transform.Bytes(decoder, raw)
	if err != nil {
		return File{}, fmt.Errorf("decode %s: %w", name, err)
	}
	// Joined files have byte-order marks in the middle. Text from a web page
	// brings spaces that are invisible or do not break.
	text := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\u00a0", " ").Replace(string(decoded))
	file := File{Name: name, Text: strings.TrimRight(text, "\x00\x1a")}
	number := 0
	for line := range strings.Lines(file.Text) {
		number++
		if strings.Contains(line, "\x00") || !utf8.ValidString(line) && !utf8.ValidString(comment.ReplaceAllString(line, "")) {
			return File{}, file.notUTF8(number)
		}
	}
	return file, nil
}

func (f File) notUTF8(line int) error {
	return f.Errorf(line, "this line has a byte that is not UTF-8 text: save the file as UTF-8")
}

// checkUTF8From fails for the first line from a number on that is not UTF-8.
func (f File) checkUTF8From(first int) error {
	number := 0
	for line := range strings.Lines(f.Text) {
		number++
		if number >= first && !utf8.ValidString(line) {
			return f.notUTF8(number)
		}
	}
	return nil
}

// Errorf returns an error that starts with the file's name and a line.
func (f File) Errorf(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", f.Name, line, fmt.Errorf(format, args...))
}

func (f File) lineAt(offset int) int { return 1 + strings.Count(f.Text[:offset], "\n") }
