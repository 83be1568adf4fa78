package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ballast/ballast/test/harness"
)

func TestBadFlagOrConfigStopsTheDaemonWithOneLine(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file := func(name, content string) string {
		path := filepath.Join(dir, name)
		harness.Must(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	for _, c := range []struct{ flags, cause string }{
		{"--lb-no-such-flag", "--lb-no-such-flag"},
		{"--lb-node-policy=loose", "--lb-node-policy"},
		{"--lb-on-no-nodes=panic", "withdraw"},
		{"--lb-orphans=keep", "--lb-orphans"},
		{"--lb-call-timeout=0", "--lb-call-timeout"},
		{"--lb-verify-period=10", "--lb-verify-period"},
		{"--lb-unready-grace=-1s", "--lb-unready-grace"},
		{"--lb-tolerate-taints=gpu:Sometimes", "--lb-tolerate-taints"},
		{"--lb-class=a/b/c", "--lb-class"},
		{"--lb-owner-id=a_b", "--lb-owner-id"},
		{"--lb-dry-run=twice", "--lb-dry-run"},
		{"--lb-dry-run --use-service-account-credentials", "--use-service-account-credentials"},
		{"--concurrent-service-syncs=0", "--concurrent-service-syncs"},
		{"--controllers=nonesuch", "nonesuch"},
		{"--leader-elect-lease-duration=1s", "--leader-elect-lease-duration"},
		{"--logging-format=xml", "format"},
		{"--feature-gates=Nonesuch=true", "Nonesuch"},
		{"stray", "stray"},
		{"--cloud-provider=", "--cloud-provider"},
		{"--cloud-provider=azure", "azure"},
		{"--kubeconfig=" + filepath.Join(dir, "absent"), "--kubeconfig"},
		{"--kubeconfig=" + file("kubeconfig", "clusters: ["), "--kubeconfig"},
		{"--cloud-config=" + filepath.Join(dir, "absent"), "no such file"},
		{"--cloud-config=" + dir, "directory"},
		{"--cloud-config=" + file("key", "[global]\npoool = 127.2.0.0/24\n"), "poool"},
		{"--cloud-config=" + file("value", "[global]\npool = 127.2.0.0/33\n"), "127.2.0.0/33"},
		{"--cloud-config=" + file("syntax", "[global\n"), "config"},
	} {
		flags := append([]string{"--cloud-provider=local", "--master=http://127.0.0.1:1", "--bind-address=127.0.0.1", "--secure-port=0"}, strings.Fields(c.flags)...)
		daemon := harness.Start(t, harness.LocalManager(t), []string{"XDG_STATE_HOME=" + dir}, flags...)
		code, output := daemon.ExitCode(), daemon.Output()
		if code != 1 || strings.Count(output, "\n") != 1 || !strings.Contains(output, c.cause) {
			t.Errorf("%s: want status 1 and one line with %q, got %d and:\n%s", c.flags, c.cause, code, output)
		}
	}
}
