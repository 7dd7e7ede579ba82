package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/child"
	"example.com/payonce/internal/testenv"
)

type manifest = map[string]any

// No controller runs, so the test makes each workload's pod itself. Only then does the server enforce
// Pod Security, and refuse a pod whose service account does not exist yet, as a hook's might not.
func TestChartIsAcceptedByAnAPIServerAtTheRestrictedLevel(t *testing.T) {
	t.Parallel()
	needChartTools(t, "helm", "etcd", "kube-apiserver")
	objects := renderChart(t, slices.Concat([]string{leastValues}, exampleValues(t), everythingOn(t, "https://shop.example.com"))...)
	api := startAPIServer(t)

	var lastPod func() manifest
	for _, o := range objects {
		require.NoError(t, api.create(decodeNode[manifest](t, &o.whole), ""), "%s %s", o.Kind, o.Metadata.Name)
		if o.pod() == nil {
			continue
		}
		lastPod = func() manifest {
			spec := decodeNode[manifest](t, o.pod())["spec"]
			return manifest{"apiVersion": "v1", "kind": "Pod", "metadata": manifest{"name": "trial"}, "spec": spec}
		}
		pod := lastPod()
		require.NoError(t, api.create(pod, "&dryRun=All"), "a pod of %s", o.Metadata.Name)
		require.Subset(t, pod["spec"], manifest{"automountServiceAccountToken": false, "enableServiceLinks": false}, o.Metadata.Name)
	}

	for refusal, change := range map[string]manifest{
		`unknown field \"spec.restartPolcy\"`: {"restartPolcy": "Never"},
		`violates PodSecurity \"restricted`:   {"securityContext": nil},
		`serviceaccount \"absent\" not found`: {"serviceAccountName": "absent"},
	} {
		pod := lastPod()
		maps.Copy(pod["spec"].(manifest), change)
		require.ErrorContains(t, api.create(pod, "&dryRun=All"), refusal)
	}
}

// apiServer is a real kube-apiserver on loopback, with the namespace shop.
type apiServer struct {
	t          *testing.T
	url, token string
	client     *http.Client
}

func startAPIServer(t *testing.T) *apiServer {
	dir := t.TempDir()
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, content, 0o600))
		return path
	}
	start := func(program string, args ...string) *child.Process {
		process, err := child.Start(child.Command{Program: program, Args: args})
		require.NoError(t, err)
		t.Cleanup(func() {
			process.Kill()
			if out := process.Output(); t.Failed() {
				t.Logf("output of %s:\n%s", program, out[max(0, len(out)-3000):])
			}
		})
		return process
	}

	etcd, peer := "http://"+reserveAddress(t), "http://"+reserveAddress(t)
	start("etcd", "--data-dir", filepath.Join(dir, "etcd"), "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)

	// httptest has a certificate for 127.0.0.1, and a client that trusts it.
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	keyFile := write("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	certFile := write("cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}))

	address := reserveAddress(t)
	host, port, err := net.SplitHostPort(address)
	require.NoError(t, err)
	api := &apiServer{t: t, url: "https://" + address, token: rand.Text(), client: lender.Client()}
	server := start("kube-apiserver", "--etcd-servers", etcd, "--bind-address", host, "--advertise-address", host, "--secure-port", port,
		"--tls-cert-file", certFile, "--tls-private-key-file", keyFile,
		"--token-auth-file", write("tokens", []byte(api.token+",test,test,system:masters\n")), "--authorization-mode=RBAC",
		"--service-account-issuer", api.url, "--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile,
		"--service-cluster-ip-range=10.96.0.0/24", "--endpoint-reconciler-type=none")

	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	require.NoError(t, server.Await(ctx, func() bool { return api.call(http.MethodGet, "/readyz", nil) == nil }))
	require.NoError(t, api.call(http.MethodPost, "/api/v1/namespaces", manifest{"metadata": manifest{"name": "shop", "labels": manifest{
		"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted",
	}}}))
	return api
}

func (a *apiServer) create(m manifest, query string) error {
	root := "/apis/"
	if m["apiVersion"] == "v1" {
		root = "/api/"
	}
	plural := strings.ToLower(m["kind"].(string)) + "s"
	return a.call(http.MethodPost, fmt.Sprint(root, m["apiVersion"], "/namespaces/shop/", plural, "?fieldValidation=Strict", query), m)
}

// call takes a warning, such as one about a deprecated field, for a refusal.
func (a *apiServer) call(method, path string, body manifest) error {
	encoded, err := json.Marshal(body)
	require.NoError(a.t, err)
	request, err := http.NewRequestWithContext(a.t.Context(), method, a.url+path, bytes.NewReader(encoded))
	require.NoError(a.t, err)
	request.Header.Set("Authorization", "Bearer "+a.token)
	request.Header.Set("Content-Type", "application/json")
	response, err := a.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if warnings := response.Header.Values("Warning"); response.StatusCode >= 300 || len(warnings) > 0 {
		return fmt.Errorf("%s, warnings %q: %.2000s", response.Status, warnings, answer)
	}
	return err
}
