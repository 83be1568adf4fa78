package localproxy

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"sync"
)

// ErrFirstRelease says that the proxy is too old to hand over its sockets.
var ErrFirstRelease = errors.New("the proxy is from Ballast's first release, and cannot hand over its sockets")

// Upgrade has a proxy of another build hand its sockets to one of this build.
// If that fails, the old proxy goes on serving.
func (d *Dir) Upgrade(ctx context.Context) error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	return d.upgradeTo(ctx, executable, ownBuild)
}

func (d *Dir) upgradeTo(ctx context.Context, executable string, build func() string) error {
	if report, err := d.Status(ctx); err != nil {
		return err
	} else if !report.ReadsJournal {
		return ErrFirstRelease
	}
	report, err := d.call(ctx, handoverPath, request{Executable: executable, Build: build()}, 2*(successorStartTimeout+transferTimeout))
	if report.HandoverError != "" {
		return fmt.Errorf("%s; see %s", report.HandoverError, d.file(logFile))
	}
	return err
}

// ownBuild identifies the running executable by its contents, because builds
// from a work tree share one version. It is empty if they cannot be read.
var ownBuild = sync.OnceValue(func() string {
	// On Linux this is the running file even after an upgrade has replaced it.
	// Elsewhere the path may name a newer file, so the build stays unknown.
	file, err := os.Open("/proc/self/exe")
	if err != nil {
		return ""
	}
	defer file.Close()
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	size, err := io.Copy(sum, file)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%d-%08x", size, sum.Sum32())
})
