package lint

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Run checks files, folders and, for the path "-", stdin. Input that cannot be
// read is a fault, and the rest is still checked.
func (l Linter) Run(paths []string, recursive bool, stdin io.Reader) Report {
	report := Report{Provider: l.name, Findings: []Finding{}}
	for _, path := range paths {
		p := place{Linter: l, report: &report, at: Finding{File: path}}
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
	if p.report.full() {
		return
	}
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
	switch text, err := readText(input); {
	case err != nil:
		p.unreadable(err)
	case bytes.Contains(text, []byte("\r---")):
		p.say(Fault, "has lines that end in CR alone, so kubectl would drop all but its first document; save it with LF or CRLF")
	default:
		p.documents(text)
	}
}
