package main

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

var (
	fencedCode = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	link       = regexp.MustCompile(`(?m)\]\(([^)\s]+)[^)]*\)|^\[[^\]^]+\]: +(\S+)`)
	heading    = regexp.MustCompile(`(?m)^#+ +(.*\S)`)
	// What GitHub drops from a heading to make its anchor.
	notInAnchor = regexp.MustCompile(`\]\([^)]*\)|[^\pL\pN _-]`)
)

func prose(files fs.FS, name string) (string, error) {
	text, err := fs.ReadFile(files, name)
	return fencedCode.ReplaceAllString(string(text), ""), err
}

func anchors(text string) []string {
	var all []string
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		anchor := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor = fmt.Sprint(anchor, "-", seen[anchor]-1)
		}
		all = append(all, anchor)
	}
	return all
}

func resolves(files fs.FS, from, href string) bool {
	target, err := url.Parse(href)
	if err != nil || target.IsAbs() {
		return err == nil
	}
	name := from
	if target.Path != "" {
		name = path.Join(path.Dir(from), target.Path)
	}
	if target.Fragment == "" || path.Ext(name) != ".md" {
		_, err := fs.Stat(files, name)
		return err == nil
	}
	text, err := prose(files, name)
	return err == nil && slices.Contains(anchors(text), target.Fragment)
}

func brokenLinks(t *testing.T, files fs.FS) (broken []string) {
	t.Helper()
	check := func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".md" {
			return err
		}
		text, err := prose(files, name)
		for _, match := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(text, ""), -1) {
			if href := match[1] + match[2]; !resolves(files, name, href) {
				broken = append(broken, name+": "+href)
			}
		}
		return err
	}
	for _, top := range []string{"README.md", "docs"} {
		if err := fs.WalkDir(files, top, check); err != nil {
			t.Error(err)
		}
	}
	return broken
}

func TestRelativeLinksResolve(t *testing.T) {
	for _, broken := range brokenLinks(t, os.DirFS(root)) {
		t.Error("broken link in", broken)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	got := brokenLinks(t, fstest.MapFS{
		"README.md": {Data: []byte("[ok](docs) [`ok`](docs/a.md#the---flag-option \"title\") [ok](https://example.com/x) [no](gone.md)\n" +
			"`[code](x)`\n```\n[code](y)\n```\n[ref]: docs/lost.md\n")},
		"docs/a.md": {Data: []byte("# The `--flag` option\n## Use\n## Use\n```\n# comment\n```\n" +
			"[ok](#use-1) [ok](../README.md) [no](#comment) [no](README.md)\n")},
	})
	want := []string{"README.md: gone.md", "README.md: docs/lost.md", "docs/a.md: #comment", "docs/a.md: README.md"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
