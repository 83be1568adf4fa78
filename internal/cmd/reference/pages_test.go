package main

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const root = "../../.."

func TestPagesAreCurrent(t *testing.T) {
	for name, want := range pages() {
		got, err := os.ReadFile(filepath.Join(root, folder, name))
		if err != nil {
			t.Error(err)
		} else if diff := cmp.Diff(string(got), want); diff != "" {
			t.Errorf("%s/%s is stale; run go run ./internal/cmd/reference (-file +code):\n%s", folder, name, diff)
		}
	}
}

func TestFolderHoldsOnlyGeneratedPages(t *testing.T) {
	entries, err := os.ReadDir(filepath.Join(root, folder))
	if err != nil {
		t.Fatal(err)
	}
	generated := slices.Sorted(maps.Keys(pages()))
	for _, entry := range entries {
		if !slices.Contains(generated, entry.Name()) {
			t.Errorf("%s/%s is not one of %v, so nothing keeps it current", folder, entry.Name(), generated)
		}
	}
}

func TestHelpStaysInItsCell(t *testing.T) {
	got := row([]string{plain("Use key[=value][:effect] or a|b, with --lb-orphans=delete.")})
	if want := "| Use `key[=value][:effect]` or a\\|b, with `--lb-orphans=delete`. |"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
