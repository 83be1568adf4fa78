//go:build deploy

package deploy

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ballast/ballast/test/harness"
)

// pod is the daemon as a kubelet would start it from the Deployment.
type pod struct {
	*harness.Process
	release   *release
	container v1.Container
	// port stands in for the container's, which another test may hold.
	port int
}

// startPod keeps the chart's arguments and environment. It adds only what being
// in a cluster would give: the API server's address and the account's token.
func (r *release) startPod(env ...string) *pod {
	r.t.Helper()
	spec := r.deployment.Spec.Template.Spec
	p := &pod{release: r, container: spec.Containers[0], port: harness.FreePort(r.t)}
	moves := r.mountVolumes(spec)
	for _, port := range p.container.Ports {
		moves = append(moves, fmt.Sprint("--secure-port=", port.ContainerPort), fmt.Sprint("--secure-port=", p.port))
	}
	move := strings.NewReplacer(moves...)

	kubeconfig := r.kubeconfigFor(spec.ServiceAccountName)
	args := []string{"--bind-address=127.0.0.1", "--kubeconfig=" + kubeconfig, "--authentication-kubeconfig=" + kubeconfig, "--authorization-kubeconfig=" + kubeconfig}
	for _, arg := range p.container.Args {
		args = append(args, move.Replace(arg))
	}
	for _, variable := range p.container.Env {
		env = append(env, variable.Name+"="+move.Replace(variable.Value))
	}
	p.Process = harness.Start(r.t, harness.Manager(r.t), slices.Concat(fence(r.t), r.cloud.env(), env), args...)
	return p
}

// fence keeps the daemon on loopback: Go sends every other request to the proxy.
func fence(t *testing.T) (env []string) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("the daemon tried to reach %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(proxy.Close)
	return []string{"HTTP_PROXY=" + proxy.URL, "HTTPS_PROXY=" + proxy.URL, "NO_PROXY=localhost"}
}

// mountVolumes returns each mount's path, followed by the folder that holds its files.
func (r *release) mountVolumes(spec v1.PodSpec) (moves []string) {
	for _, mount := range spec.Containers[0].VolumeMounts {
		folder := r.t.TempDir()
		moves = append(moves, mount.MountPath, folder)
		volume := spec.Volumes[slices.IndexFunc(spec.Volumes, func(v v1.Volume) bool { return v.Name == mount.Name })]
		if volume.Projected != nil {
			projection := volume.Projected.Sources[0].ServiceAccountToken
			writeFile(r.t, folder, projection.Path, r.token(spec.ServiceAccountName, projection.Audience))
			continue
		}
		secret, err := r.Client.CoreV1().Secrets(r.deployment.Namespace).Get(r.t.Context(), volume.Secret.SecretName, metav1.GetOptions{})
		harness.Must(r.t, err)
		for _, item := range volume.Secret.Items {
			writeFile(r.t, folder, item.Path, string(secret.Data[item.Key]))
		}
	}
	return moves
}

func (r *release) token(account string, audiences ...string) string {
	r.t.Helper()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: audiences}}
	issued, err := r.Client.CoreV1().ServiceAccounts(r.deployment.Namespace).CreateToken(r.t.Context(), account, request, metav1.CreateOptions{})
	harness.Must(r.t, err)
	return issued.Status.Token
}

func (r *release) kubeconfigFor(account string) string {
	path := filepath.Join(r.t.TempDir(), "kubeconfig")
	harness.Must(r.t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"pod": {Server: r.Config.Host, CertificateAuthorityData: r.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"pod": {Token: r.token(account)}},
		Contexts:       map[string]*clientcmdapi.Context{"pod": {Cluster: "pod", AuthInfo: "pod"}},
		CurrentContext: "pod",
	}, path))
	return path
}

// get asks a named port of the container. An empty token is no token.
func (p *pod) get(scheme, portName, path, token string) (string, error) {
	if !slices.ContainsFunc(p.container.Ports, func(port v1.ContainerPort) bool { return port.Name == portName }) {
		p.release.t.Fatalf("the container has no port %q", portName)
	}
	request, err := http.NewRequest(http.MethodGet, strings.ToLower(scheme)+"://127.0.0.1:"+strconv.Itoa(p.port)+path, nil)
	harness.Must(p.release.t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	// Neither a kubelet nor the ServiceMonitor verifies the daemon's own certificate.
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s: %s", path, response.Status, body)
	}
	return string(body), err
}

func (p *pod) passProbes() {
	p.release.t.Helper()
	for _, probe := range []*v1.Probe{p.container.StartupProbe, p.container.ReadinessProbe, p.container.LivenessProbe} {
		harness.Eventually(p.release.t, func() error {
			if !p.Running() {
				p.release.t.Fatal("the daemon has exited")
			}
			_, err := p.get(string(probe.HTTPGet.Scheme), probe.HTTPGet.Port.StrVal, probe.HTTPGet.Path, "")
			return err
		})
	}
}

type serviceMonitor struct {
	Spec struct {
		Selector  metav1.LabelSelector
		Endpoints []struct {
			Port, Scheme, Path string
			Authorization      struct{ Credentials v1.SecretKeySelector }
		}
	}
}

// scrape follows the ServiceMonitor as Prometheus would. It returns the text and the request it made.
func (p *pod) scrape() (string, access) {
	r, t := p.release, p.release.t
	t.Helper()
	monitor, service := only[serviceMonitor](t, r.manifests, "ServiceMonitor"), only[v1.Service](t, r.manifests, "Service")
	endpoint, port := monitor.Spec.Endpoints[0], service.Spec.Ports[0]
	if !selects(monitor.Spec.Selector.MatchLabels, service.Labels) || endpoint.Port != port.Name || !selects(service.Spec.Selector, r.deployment.Spec.Template.Labels) {
		t.Fatalf("the ServiceMonitor %+v does not lead through the Service %+v to the Pods", monitor, service)
	}
	credentials := endpoint.Authorization.Credentials
	secret, err := r.Client.CoreV1().Secrets(service.Namespace).Get(t.Context(), credentials.Name, metav1.GetOptions{})
	harness.Must(t, err)
	if secret.Type != v1.SecretTypeServiceAccountToken || credentials.Key != v1.ServiceAccountTokenKey {
		t.Fatalf("nothing would put a token under %q in the Secret %s", credentials.Key, secret.Name)
	}
	// Only kube-controller-manager fills the Secret in.
	account := secret.Annotations[v1.ServiceAccountNameKey]
	text, err := p.get(endpoint.Scheme, port.TargetPort.StrVal, endpoint.Path, r.token(account))
	harness.Must(t, err)
	return text, pathAccess(userName(service.Namespace, account), endpoint.Path)
}

func selects(selector, target map[string]string) bool {
	return len(selector) > 0 && labels.SelectorFromSet(selector).Matches(labels.Set(target))
}
