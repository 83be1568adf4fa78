package localproxy

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"slices"
)

// record is one line of the journal.
type record struct {
	Change
	// Replaces is the fingerprint of the entry before the change.
	Replaces string `json:"replaces,omitempty"`
}

// fingerprint is empty for no entry.
func fingerprint(lb *LoadBalancer) string {
	if lb == nil {
		return ""
	}
	data, _ := json.Marshal(lb) // every field can be encoded
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

func encodeRecords(before table, changes []Change) ([]byte, error) {
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	for _, change := range changes {
		if err := encoder.Encode(record{change, fingerprint(before.find(change.UID))}); err != nil {
			return nil, err
		}
	}
	return lines.Bytes(), nil
}

// decodeRecords stops at the first line that is incomplete or invalid, because
// its writer is still at work or was interrupted. It also returns the number
// of bytes that the records take.
func decodeRecords(data []byte) (records []record, size int) {
	for line := range bytes.Lines(data) {
		var r record
		if !bytes.HasSuffix(line, []byte("\n")) || json.Unmarshal(line, &r) != nil {
			break
		}
		if r.Entry != nil && (r.Entry.UID != r.UID || r.Entry.Validate() != nil) {
			break
		}
		records, size = append(records, r), size+len(line)
	}
	return records, size
}

// merge applies a whole journal to the state file's entries, and reports
// whether it applied all of it.
//
// A person, or a controller that knows no journal, may have replaced the file
// since the journal began. An entry that they changed stays as they left it,
// and the journal's changes to the other entries still hold.
func (t table) merge(records []record) (complete bool) {
	replaced, latest := map[string][]string{}, map[string]*LoadBalancer{}
	var uids []string
	for _, r := range records {
		if replaced[r.UID] == nil {
			uids = append(uids, r.UID)
		}
		replaced[r.UID], latest[r.UID] = append(replaced[r.UID], r.Replaces), r.Entry
	}
	// All the old entries go first, since an address may have passed between them.
	var old []Change
	for _, uid := range uids {
		if entry := t.find(uid); slices.Contains(replaced[uid], fingerprint(entry)) {
			old = append(old, Change{uid, entry})
			t.apply(Change{UID: uid})
		}
	}
	complete = len(old) == len(uids)
	for _, change := range old {
		if !t.apply(Change{change.UID, latest[change.UID]}) {
			complete = false
			t.apply(change)
		}
	}
	return complete
}

func appendDurably(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}
