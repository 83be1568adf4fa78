package lint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// maxFileBytes leaves 3 KiB each for a dump of 10,000 Services.
const maxFileBytes = 32 << 20

// Run checks files, folders and, for the path "-", stdin. Input that cannot be
// read is a fault, and the rest is still checked.
func (l Linter) Run(paths []string, recursive bool, stdin io.Reader) Report {
	report := Report{Provider: l.name, Findings: []Finding{}}
	for _, path := range paths {
		p := place{l, &report, Finding{File: path}}
		if path == "-" {
			p.at.File = "standard input"
			p.stream(stdin)
		} else if info, err := os.Stat(path); err == nil && info.IsDir() {
			p.folder(recursive)
		} else {
			p.file()
		}
	}
	return report
}

func (p place) folder(recursive bool) {
	entries, err := os.ReadDir(p.at.File)
	if err != nil {
		p.unreadable(err)
	}
	for _, entry := range entries {
		inside := p
		inside.at.File = filepath.Join(p.at.File, entry.Name())
		switch {
		case entry.IsDir() && recursive:
			inside.folder(recursive)
		case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name()))):
			inside.file()
		}
	}
}

func (p place) file() {
	file, err := os.Open(p.at.File)
	if err != nil {
		p.unreadable(err)
		return
	}
	defer file.Close()
	p.stream(file)
}

func (p place) unreadable(err error) {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err // the finding names the file already
	}
	p.say(Fault, "cannot be read: "+err.Error())
}

func (p place) stream(input io.Reader) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(input, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFileBytes+1))
	if err != nil {
		p.unreadable(err)
		return
	}
	switch {
	case len(text) > maxFileBytes:
		p.say(Fault, fmt.Sprintf("is larger than %d MiB; split it", maxFileBytes>>20))
	case bytes.Contains(text, []byte("\r---")):
		p.say(Fault, "has lines that end in CR alone, so kubectl would drop all but its first document; save it with LF or CRLF")
	default:
		p.documents(text)
	}
}

// documents decodes as kubectl does, so it sees what the API server would be sent.
func (p place) documents(text []byte) {
	documents := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096)
	for p.at.Document = 1; ; {
		var document json.RawMessage
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			p.say(Fault, fmt.Sprintf("%.300s; look in this document for tabs, non-breaking spaces, or text that is not YAML or JSON. The rest of the file is unchecked", err))
			return
		case len(document) > 0 && string(document) != "null":
			p.object(document, header{}, 0)
			p.at.Document++
		}
	}
}
