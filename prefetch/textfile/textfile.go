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

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// maxSize is the size of the largest file that is read.
const maxSize = 64 << 20

// File is decoded text: UTF-8, with "\n" line ends and no byte order mark.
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

// Read decodes UTF-8, UTF-16 or UTF-32, and takes anything else for
// Windows-1252. name is what errors call the file.
func Read(name string, r io.Reader) (File, error) {
	raw, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return File{}, fmt.Errorf("read %s: %w", name, err)
	}
	if len(raw) > maxSize {
		return File{}, fmt.Errorf("%s is larger than the limit of %d MiB: is it the right file?", name, maxSize>>20)
	}
	decoded, err := detect(raw).NewDecoder().Bytes(raw)
	if err != nil {
		return File{}, fmt.Errorf("decode %s: %w", name, err)
	}
	// Joined files have byte order marks in the middle; text from a web page
	// brings spaces that are invisible or do not break.
	text := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\u00a0", " ").Replace(string(decoded))
	file := File{Name: name, Text: unfenced(strings.TrimRight(text, "\x00\x1a"))}
	if at := strings.IndexByte(file.Text, 0); at >= 0 {
		return File{}, file.Errorf(file.lineAt(at), "this is not text, or it mixes encodings: save it as UTF-8")
	}
	return file, nil
}

// unfenced empties the lines of a Markdown code fence that was copied along.
func unfenced(text string) string {
	body := strings.TrimSpace(text)
	first, last := strings.IndexByte(body, '\n'), strings.LastIndexByte(body, '\n')
	if first < 0 || !strings.HasPrefix(body, "```") || body[last+1:] != "```" {
		return text
	}
	return text[:strings.IndexByte(text, '`')] + body[first:last+1]
}

func detect(raw []byte) encoding.Encoding {
	starts := func(mark string) bool { return bytes.HasPrefix(raw, []byte(mark)) }
	switch {
	case starts("\xff\xfe\x00\x00"), starts("\x00\x00\xfe\xff"):
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)
	case starts("\xff\xfe"), len(raw) > 1 && raw[0] != 0 && raw[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case starts("\xfe\xff"), len(raw) > 1 && raw[0] == 0 && raw[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	case starts("\xef\xbb\xbf"), utf8.Valid(raw):
		return unicode.UTF8
	}
	return charmap.Windows1252
}

// Errorf returns an error that starts with the file's name and a line.
func (f File) Errorf(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", f.Name, line, fmt.Errorf(format, args...))
}

func (f File) lineAt(offset int) int { return 1 + strings.Count(f.Text[:offset], "\n") }
