package openid

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
)

const (
	// JobVariable holds the ID token of a job on GitLab, or on any forge that hands one over.
	JobVariable = "HOSTLER_ID_TOKEN"
	// GitHub Actions and Forgejo give a job an address and a credential with which to ask for one.
	githubAddress    = "ACTIONS_ID_TOKEN_REQUEST_URL"
	githubCredential = "ACTIONS_ID_TOKEN_REQUEST_TOKEN"
)

// InJob reports whether this process is in a CI job that can get an ID token.
func InJob() bool { return os.Getenv(JobVariable) != "" || os.Getenv(githubAddress) != "" }

// OfJob returns the ID token of the CI job that this process is in. The audience counts only where the token has to be asked for.
func OfJob(ctx context.Context, audience string) (string, error) {
	if !InJob() {
		return "", errors.New("there is no CI job's ID token here; on GitHub give the job `permissions: {id-token: write}`, on Forgejo `enable-openid-connect: true`, and on GitLab `id_tokens: {" + JobVariable + ": {aud: " + audience + "}}`")
	}
	if token := os.Getenv(JobVariable); token != "" {
		return strings.TrimSpace(token), nil
	}
	token, err := askGitHub(ctx, audience)
	if err != nil {
		return "", fmt.Errorf("cannot get the job's ID token from %s: %s", githubAddress, reason(err))
	}
	return token, nil
}

func askGitHub(ctx context.Context, audience string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, os.Getenv(githubAddress), nil)
	if err != nil {
		return "", err
	}
	request.URL.RawQuery = strings.TrimPrefix(request.URL.RawQuery+"&audience="+url.QueryEscape(audience), "&")
	request.Header.Set("Authorization", "Bearer "+os.Getenv(githubCredential))
	response, err := webClient("").Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var answer struct {
		Value string `json:"value"`
	}
	if response.StatusCode != http.StatusOK || json.NewDecoder(response.Body).Decode(&answer) != nil || answer.Value == "" {
		return "", fmt.Errorf("it answered %s, with no token", response.Status)
	}
	return answer.Value, nil
}
