package web

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func get(path string, header http.Header) *httptest.ResponseRecorder {
	request, answer := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	request.Header = header
	Serve(answer, request)
	return answer
}

func TestTheSourcesCompileAndAreCached(t *testing.T) {
	for _, name := range []string{"main.js", "main.css", "icon.svg", "LICENSES.txt"} {
		answer := get(assetsPath+name, http.Header{})
		if answer.Code != http.StatusOK || answer.Body.Len() == 0 || answer.Header().Get("Content-Type") == "" {
			t.Fatalf("%s: %d %.2000s", name, answer.Code, answer.Body)
		}
		if again := get(assetsPath+name, http.Header{"If-None-Match": {answer.Header().Get("ETag")}}); again.Code != http.StatusNotModified {
			t.Errorf("%s with its tag: %d", name, again.Code)
		}
	}
	if answer := get(assetsPath+"../app/api.ts", http.Header{}); answer.Code != http.StatusNotFound {
		t.Errorf("what is no asset: %d", answer.Code)
	}
}

func TestEachPageHasItsOwnNonce(t *testing.T) {
	nonceOf := func(path string) string {
		answer := get(path, http.Header{})
		_, nonce, _ := strings.Cut(answer.Header().Get("Content-Security-Policy"), "'nonce-")
		if nonce, _, _ = strings.Cut(nonce, "'"); !strings.Contains(answer.Body.String(), `nonce="`+nonce+`"`) {
			t.Fatalf("the page lacks the nonce %q:\n%s", nonce, answer.Body)
		}
		return nonce
	}
	if nonceOf("/ui/") == nonceOf("/ui/nodes/n1") {
		t.Error("two pages have one nonce")
	}
}
