package localproxy

import (
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// Each entry's cluster mark is a file of its own, because the first release
// refuses a state file with a field that it does not know.
func (d *Dir) markFile(uid string) string {
	return filepath.Join(d.path, marksFolder, url.PathEscape(uid)+".txt")
}

// ClusterOf returns the UID of the cluster that made an entry, if that is recorded.
func (d *Dir) ClusterOf(uid string) (string, error) {
	data, err := os.ReadFile(d.markFile(uid))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(data)), err
}

// MarkCluster records the cluster of an entry. The caller holds the lock.
func (d *Dir) MarkCluster(uid, clusterUID string) error {
	if err := os.MkdirAll(d.file(marksFolder), 0o700); err != nil {
		return err
	}
	return os.WriteFile(d.markFile(uid), []byte(clusterUID+"\n"), 0o600)
}

// RemoveMark deletes the mark of an entry that is gone. A mark without an
// entry has no effect, so a failure does not matter.
func (d *Dir) RemoveMark(uid string) { _ = os.Remove(d.markFile(uid)) }
