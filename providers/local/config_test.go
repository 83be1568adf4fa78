package local

import (
	"net/netip"
	"os"
	"strings"
	"testing"
)

func TestConfig(t *testing.T) {
	t.Setenv("HOME", "/home/user")
	t.Setenv("XDG_STATE_HOME", "")
	const defaults = "127.2.0.0-127.2.255.255 in /home/user/.local/state/ballast/local"
	for text, want := range map[string]string{
		"":                   defaults,
		"[global]\npool =\n": defaults,
		"\ufeff[Global]\r\nPool = 127.9.0.5/30 , 127.9.1.1 - 127.9.1.9,\r\npool=127.9.2.1/32\r\nState-Dir = ~/lb/ \r\n": "127.9.0.4-127.9.0.7, 127.9.1.1-127.9.1.9, 127.9.2.1 in /home/user/lb",
	} {
		config, err := readConfig(strings.NewReader(text))
		if got := config.pool.String() + " in " + config.stateDir; err != nil || got != want {
			t.Errorf("%q: got %s, %v; want %s", text, got, err, want)
		}
	}
	t.Setenv("XDG_STATE_HOME", "/state")
	if config, err := readConfig(nil); err != nil || config.stateDir != "/state/ballast/local" {
		t.Errorf("without a file: %+v, %v", config, err)
	}
}

func TestStateDirMeansWhatItSays(t *testing.T) {
	t.Setenv("HOME", "/home/user")
	t.Chdir(t.TempDir())
	here, err := os.Getwd()
	must(t, err)
	// The first release took this name literally, and its proxy may be serving from there.
	must(t, os.MkdirAll("$HOME/used", 0o700))
	must(t, os.WriteFile("$HOME/used/state.json", nil, 0o600))
	for written, want := range map[string]string{
		"~/lb": "/home/user/lb", "~": "/home/user", "$HOME/lb": "/home/user/lb", "${HOME}/lb": "/home/user/lb",
		"\u00a0/var/lb": "/var/lb", "lb": here + "/lb", "/a~/b$": "/a~/b$", "$HOME/used": here + "/$HOME/used",
	} {
		if config, err := readConfig(strings.NewReader("[global]\nstate-dir = " + written)); err != nil || config.stateDir != want {
			t.Errorf("%s: got %s, %v; want %s", written, config.stateDir, err, want)
		}
	}
}

func TestBadConfig(t *testing.T) {
	for line, want := range map[string]string{
		"pools = 127.9.0.0/24":           `"pools"`,
		"state-dir = ~bob/lb":            "another user's home",
		"state-dir = $XDG_STATE_HOME/lb": "has a variable",
		"state-dir = /home/$USER/lb":     "has a variable",
		"[other]":                        `"other"`,
		"pool = ,":                       "no addresses",
		"pool = 127.9.0.0/33":            "want IPv4 CIDRs",
		"pool = 127.9.0.1-9":             "want IPv4 CIDRs",
		"pool = 127.9.0.1 127.9.0.2":     "between commas",
		"pool = fd00::/64":               "want IPv4 CIDRs",
		"pool = 127.9.0.9-127.9.0.1":     "backwards",
		"pool = 0.0.0.0/0":               "want addresses within",
		"pool = 224.0.0.1":               "want addresses within",
	} {
		_, err := readConfig(strings.NewReader("[global]\n" + line))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want one line with %s", line, err, want)
		}
	}
}

func TestPoolHandsOutEachAddressOnce(t *testing.T) {
	p, err := parsePool("127.9.0.254-127.9.1.1, 127.9.1.0/30")
	must(t, err)
	taken := map[netip.Addr]bool{}
	isTaken := func(address netip.Addr) bool { return taken[address] }
	for address, ok := p.free("uid", isTaken); ok; address, ok = p.free("uid", isTaken) {
		if taken[address] || !p.contains(address) {
			t.Fatalf("got %s", address)
		}
		taken[address] = true
	}
	if len(taken) != 6 {
		t.Fatalf("the pool gave %v", taken)
	}
}
