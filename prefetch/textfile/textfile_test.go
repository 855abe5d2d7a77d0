package textfile

import (
	"io"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

func TestEveryWayToSaveGivesTheSameText(t *testing.T) {
	const clean = "# café\norg/model\n"
	for name, enc := range map[string]encoding.Encoding{
		"UTF-8":              unicode.UTF8,
		"UTF-8 with BOM":     unicode.UTF8BOM,
		"UTF-16LE with BOM":  unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE with BOM":  unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
		"UTF-16LE":           unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		"UTF-16BE":           unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"UTF-32LE with BOM":  utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
		"Windows code page ": charmap.Windows1252,
	} {
		for _, end := range []string{"\n", "\r\n", "\r"} {
			saved, err := enc.NewEncoder().String(strings.ReplaceAll(clean, "\n", end))
			if err != nil {
				t.Fatal(err)
			}
			if file, err := Read("f", strings.NewReader(saved)); err != nil || file.Text != clean {
				t.Errorf("%s, %q: got %q, %v", name, end, file.Text, err)
			}
		}
	}
}

type spaces struct{}

func (spaces) Read(p []byte) (int, error) { return copy(p, strings.Repeat(" ", 1<<16)), nil }

func TestWhatIsNotASmallTextIsRefused(t *testing.T) {
	for want, content := range map[string]io.Reader{
		"f is larger than the limit of 64 MiB": spaces{},
		"f:2: this is not text":                strings.NewReader("org/a\no\x00r\x00g\x00"),
	} {
		if _, err := Read("f", content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for _, n := range "1234567" {
		bomb += "a" + string(n) + ": &a" + string(n) + " [" + strings.Repeat("*a"+string(n-1)+", ", 10) + "]\n"
	}
	for _, c := range []struct {
		parse      func(File) (Node, error)
		text, want string
	}{
		{File.JSON, "[\n {\"a\": 1},\n]\n", "f:3: not valid JSON"},
		{File.JSON, "[\n {\"a\": 1\n", "f:2: not valid JSON"},
		{File.JSON, "[]\n\n[]", "f:3: not valid JSON"},
		{File.JSON, " \n", "f:1: the file is empty"},
		{File.JSON, strings.Repeat("[", 100_000), "f:1: not valid JSON"},
		{File.YAML, "a: 1\nb: *.json\n", "f:2: not valid YAML"},
		{File.YAML, "a: 1\nb: *json\n", "f:2: not valid YAML"},
		{File.YAML, "a:\n\t- b\n", "not tabs"},
		{File.YAML, "- a\n---\n- b\n", "f:3: a second YAML document"},
		{File.YAML, "&a [*a]", "expands to more than"},
		{File.YAML, bomb, "expands to more than"},
	} {
		if _, err := c.parse(File{Name: "f", Text: c.text}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.30q: got %v, want %q", c.text, err, c.want)
		}
	}
}

func TestFenceAndPythonNumbers(t *testing.T) {
	file, err := Read("f", strings.NewReader("```json\n[-Infinity, NaN, \"a \\\" NaN\"]\n```\n"))
	if err != nil {
		t.Fatal(err)
	}
	root, err := file.JSON()
	if texts, _ := root.Strings(); err != nil || root.Line != 2 || !reflect.DeepEqual(texts, []string{"-Infinity", "NaN", `a " NaN`}) {
		t.Errorf("%+v, %v", root, err)
	}
}

func TestScalarsStayTextAndKnowTheirLine(t *testing.T) {
	for _, text := range []string{
		"{\n\"rev\": 1.10,\n\"n\": [\" 4 \", 4]}",
		"base: &b {rev: 2, n: [' 4 ', 4]}\nrev: 1.10\n\t\n<<: *b\n---\n",
		"{\n'rev': '1.10', 'n': ['4', 4]}",
	} {
		root, err := File{Name: "f", Text: text}.YAML()
		if err != nil {
			t.Fatal(err)
		}
		counts, err := root.Get("n").Strings()
		if rev := root.Get("rev"); err != nil || rev.Text != "1.10" || rev.Place() != "f:2" || !reflect.DeepEqual(counts, []string{"4", "4"}) {
			t.Errorf("%q: got %+v, %q, %v", text, rev, counts, err)
		}
	}
}
