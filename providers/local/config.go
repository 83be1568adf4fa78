package local

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/ballast/ballast/internal/cloudconfig"
)

const defaultPool = "127.2.0.0/16"

type config struct {
	pool     pool
	stateDir string
}

func readConfig(r io.Reader) (config, error) {
	var file struct {
		Global struct {
			Pool     []string
			StateDir string `gcfg:"state-dir"`
		}
	}
	unknown, err := cloudconfig.Read(r, &file)
	if err != nil {
		return config{}, err
	}
	if len(unknown) > 0 {
		return config{}, fmt.Errorf("cloud config: %s; the local provider knows only pool and state-dir, under [global]", strings.Join(unknown, "; "))
	}
	addresses, err := parsePool(cmp.Or(strings.Join(file.Global.Pool, ","), defaultPool))
	if err != nil {
		return config{}, fmt.Errorf("cloud config: %w", err)
	}
	stateDir, err := resolveStateDir(file.Global.StateDir)
	if err != nil {
		return config{}, fmt.Errorf("finding the state directory: %w; set an absolute state-dir under [global] in --cloud-config", err)
	}
	return config{addresses, stateDir}, nil
}

func resolveStateDir(dir string) (string, error) {
	if dir == "" {
		dir = filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), "~/.local/state"), "ballast", "local")
	}
	if rest, inHome := strings.CutPrefix(dir, "~/"); inHome {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(home, rest)
	}
	return filepath.Abs(dir)
}
