package localproxy

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ballast/ballast/internal/localproxy/proxytest"
)

// numbered returns the change that gives entry i an address and a version.
func numbered(i, address, version int) Change {
	lb := fixtureState.LoadBalancers[0]
	lb.UID, lb.AffinitySeconds = fmt.Sprint("uid-", i), int32(version)
	lb.Address = netip.AddrFrom4([4]byte{127, 2, byte(address >> 8), byte(address)})
	return Change{lb.UID, &lb}
}

// writeInBurst writes as if a proxy that reads the journal were running, and a burst under way.
func writeInBurst(t *testing.T, d *Dir, changes ...Change) {
	t.Helper()
	must(t, d.Refresh())
	d.proxyReadsJournal, d.burst = true, burst{time.Now(), rewriteBytesPerBurst}
	must(t, d.Write(changes))
}

func dirWithEntries(t *testing.T, count int) *Dir {
	var state State
	for i := range count {
		state.LoadBalancers = append(state.LoadBalancers, *numbered(i, i, 1).Entry)
	}
	path := t.TempDir()
	must(t, NewDir(path).Save(state))
	return NewDir(path)
}

func sizeOf(d *Dir, name string) int64 {
	if info, err := os.Stat(d.file(name)); err == nil {
		return info.Size()
	}
	return 0
}

func TestChangingEveryEntryWritesAndReadsLinearly(t *testing.T) {
	cost := func(entries int) (written, reread int64) {
		// The clock stands still, so that a slow machine does not end the burst.
		synctest.Test(t, func(t *testing.T) {
			writer := dirWithEntries(t, entries)
			reader := NewDir(writer.path)
			must(t, errors.Join(writer.Refresh(), reader.Refresh()))
			writer.proxyReadsJournal = true
			for i := range entries {
				change, journal, writes, reads := numbered(i, i, 2), sizeOf(writer, journalFile), writer.generation, reader.generation
				must(t, errors.Join(writer.Refresh(), writer.Write([]Change{change}), reader.Refresh()))
				if got := reader.Find(change.UID); got.AffinitySeconds != 2 {
					t.Fatalf("the reader has %+v", got)
				}
				written += max(sizeOf(writer, journalFile)-journal, 0) + int64(writer.generation-writes)*sizeOf(writer, StateFile)
				reread += int64(reader.generation-reads) * sizeOf(writer, StateFile)
			}
		})
		return written, reread
	}
	smallWritten, smallReread := cost(100)
	if written, reread := cost(1000); written > 12*smallWritten || reread > 12*smallReread {
		t.Fatalf("from 100 to 1,000 entries, writes go from %d to %d bytes and whole reads from %d to %d", smallWritten, written, smallReread, reread)
	}
}

func TestSmallStateFileIsCurrentAfterEveryChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := dirWithEntries(t, 33)
		d.proxyReadsJournal = true
		for i := range 33 {
			must(t, errors.Join(d.Refresh(), d.Write([]Change{numbered(i, i, 2)})))
			if d.hasJournal() {
				t.Fatalf("change %d is not in the state file of %d bytes", i, sizeOf(d, StateFile))
			}
		}
	})
}

func TestReadersAgreeWithAnyHistoryOfTwoWriters(t *testing.T) {
	for seed := range uint64(5) {
		random, first := rand.New(rand.NewPCG(seed, 0)), dirWithEntries(t, 8)
		writers, follower := []*Dir{first, NewDir(first.path)}, NewDir(first.path)
		start, err := first.Load()
		must(t, err)
		want := tableOf(start)
		for step := range 120 {
			writer, change := writers[random.IntN(2)], numbered(random.IntN(10), random.IntN(14), random.IntN(2))
			if random.IntN(5) == 0 {
				change.Entry = nil
			}
			if want.apply(change) {
				writeInBurst(t, writer, change)
			}
			// The merge is interrupted before it removes the journal.
			if journal, err := os.ReadFile(first.file(journalFile)); err == nil && random.IntN(8) == 0 {
				must(t, errors.Join(writer.Refresh(), writer.mergeJournal(), os.WriteFile(first.file(journalFile), journal, 0o600)))
			}
			followed, followErr := follower.Load()
			fresh, freshErr := Load(first.path)
			if must(t, errors.Join(followErr, freshErr)); !reflect.DeepEqual(followed, want.state()) || !reflect.DeepEqual(fresh, want.state()) {
				t.Fatalf("seed %d, step %d: a follower has\n%v\nand a new reader\n%v\nwant\n%v", seed, step, followed, fresh, want.state())
			}
		}
	}
}

func wantVersions(t *testing.T, d *Dir, want string) {
	t.Helper()
	state, err := Load(d.path)
	must(t, err)
	var got []int32
	for _, lb := range state.LoadBalancers {
		got = append(got, lb.AffinitySeconds)
	}
	if fmt.Sprint(got) != want {
		t.Fatalf("the versions are %v, want %s", got, want)
	}
}

func TestEditOfTheStateFileWinsOnlyForItsOwnEntry(t *testing.T) {
	d := dirWithEntries(t, 3)
	writeInBurst(t, d, numbered(0, 0, 2), numbered(1, 1, 2))
	text, err := os.ReadFile(d.file(StateFile))
	must(t, err)
	must(t, os.WriteFile(d.file(StateFile), []byte(strings.Replace(string(text), `"affinitySeconds": 1`, `"affinitySeconds": 7`, 1)), 0o600))
	wantVersions(t, d, "[7 2 1]")
	writeInBurst(t, d, numbered(2, 2, 3))
	wantVersions(t, d, "[7 2 3]")

	writeInBurst(t, d, numbered(3, 3, 4))
	must(t, os.Remove(d.file(StateFile)))
	wantVersions(t, d, "[]")
	writeInBurst(t, d, numbered(0, 0, 5))
	wantVersions(t, d, "[5]")
}

func TestTornJournalLineHidesNoLaterChange(t *testing.T) {
	d := dirWithEntries(t, 3)
	writeInBurst(t, d, numbered(0, 0, 2))
	must(t, appendDurably(d.file(journalFile), []byte(`{"uid":"uid-1","ent`)))
	wantVersions(t, d, "[2 1 1]")
	writeInBurst(t, d, numbered(2, 2, 3))
	wantVersions(t, d, "[2 1 3]")
}

func TestProxyServesTheJournalAndMergesItAfterTheBurst(t *testing.T) {
	r := newSerialRig(t)
	dir := r.startProcess()
	for _, node := range r.nodes[1:] {
		unlock, err := dir.Lock(t.Context())
		must(t, err)
		r.lb.Backends = []Backend{{node.Name, node.Address}}
		writeInBurst(t, dir, Change{r.lb.UID, &r.lb})
		_, err = dir.Apply(t.Context(), []string{r.lb.UID}, false)
		if got := proxytest.Answerers(anywhere, r.front); err != nil || got != node.Name || !dir.hasJournal() {
			t.Fatalf("got %q, %v; want %s, from the journal", got, err, node.Name)
		}
		unlock()
	}
	proxytest.Await(t, "the journal is gone", true, func() bool {
		_, err := os.Stat(dir.file(journalFile))
		return errors.Is(err, fs.ErrNotExist)
	})
	if text, _ := os.ReadFile(dir.file(StateFile)); !strings.Contains(string(text), "node-3") {
		t.Fatalf("the state file is not current:\n%s", text)
	}
}
