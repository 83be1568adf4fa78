//go:build deploy

package deploy

import (
	"context"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast/ballast/internal/condition"
	"github.com/ballast/ballast/test/harness"
)

const (
	awsRole     = "arn:aws:iam::123456789012:role/ballast"
	awsIdentity = "workloadIdentity.aws.roleARN=" + awsRole
	gceProvider = "projects/1/locations/global/workloadIdentityPools/clusters/providers/one"
	gceIdentity = "workloadIdentity.gce.provider=" + gceProvider
)

func TestAWSWorkloadIdentity(t *testing.T) {
	r := install(t, installOptions{provider: "aws", values: awsIdentity})
	r.AddNode(r.cloud.addMachine("first"))
	r.CreateService("web")
	r.startPod("AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=")
	r.WaitReason("web", condition.Ready)

	calls := r.cloud.(awsCloud).Calls()
	if first := calls[0]; first.Action != "AssumeRoleWithWebIdentity" || first.Form.Get("RoleArn") != awsRole {
		t.Fatalf("the first call was %s for %q", first.Action, first.Form.Get("RoleArn"))
	}
	review, err := r.Client.AuthenticationV1().TokenReviews().Create(t.Context(), &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: calls[0].Form.Get("WebIdentityToken"), Audiences: []string{"sts.amazonaws.com"}},
	}, metav1.CreateOptions{})
	harness.Must(t, err)
	expect(t, map[string]bool{
		"the token is the Pod's, for STS": review.Status.User.Username == userName("kube-system", "ballast"),
		"later calls use the role":        strings.Contains(calls[len(calls)-1].Header.Get("Authorization"), "Credential=assumed/"),
	})
}

// googleTokens answers for Google's token services, without a network.
type googleTokens struct{ asked []string }

func (g *googleTokens) RoundTrip(r *http.Request) (*http.Response, error) {
	g.asked = append(g.asked, strings.TrimSpace(r.URL.String()+" "+r.FormValue("audience")+" "+r.FormValue("subject_token")))
	const either = `{"access_token": "federated", "expires_in": 3600, "accessToken": "impersonated", "expireTime": "2999-01-01T00:00:00Z"}`
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(either))}, nil
}

func TestGCEWorkloadIdentity(t *testing.T) {
	m := render(t, "provider=gce,workloadIdentity.gce.serviceAccount=lb@example.com,"+gceIdentity)
	spec, config := podOf(t, m).Spec, only[v1.ConfigMap](t, m, "ConfigMap")
	mount, sources, variable := spec.Containers[0].VolumeMounts[1], spec.Volumes[1].Projected.Sources, spec.Containers[0].Env[0]
	expect(t, map[string]bool{
		"the provider takes default credentials": strings.Contains(string(only[v1.Secret](t, m, "Secret").Data["cloud.conf"]), "token-url = nil"),
		"those are in the mounted file":          variable.Name == "GOOGLE_APPLICATION_CREDENTIALS" && path.Dir(variable.Value) == mount.MountPath && sources[1].ConfigMap.Name == config.Name,
		"the token is for the pool":              sources[0].ServiceAccountToken.Audience == "https://iam.googleapis.com/"+gceProvider,
	})

	folder, tokens := t.TempDir(), &googleTokens{}
	writeFile(t, folder, sources[0].ServiceAccountToken.Path, "pod-token")
	file := strings.ReplaceAll(config.Data[path.Base(variable.Value)], mount.MountPath, folder)
	ctx := context.WithValue(t.Context(), oauth2.HTTPClient, &http.Client{Transport: tokens})
	credentials, err := google.CredentialsFromJSONWithType(ctx, []byte(file), google.ExternalAccount, "compute")
	harness.Must(t, err)
	token, err := credentials.TokenSource.Token()
	harness.Must(t, err)
	want := []string{
		"https://sts.googleapis.com/v1/token //iam.googleapis.com/" + gceProvider + " pod-token",
		"https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/lb@example.com:generateAccessToken",
	}
	if token.AccessToken != "impersonated" || !slices.Equal(tokens.asked, want) {
		t.Errorf("got the token %q by asking %q", token.AccessToken, tokens.asked)
	}
}
