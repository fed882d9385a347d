package buildah

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestBases(t *testing.T) {
	got := bases("\ufeffARG TAG=1 BASE\r\n"+`ARG TOOL="tool:${TAG}"
# FROM commented
from --platform=linux/amd64 \
  # why
  golang:$TAG AS Build
ARG TAG=inner
FROM ${BASE:-debian}
COPY --chown=1 --from=build /a /a
COPY --from=0 /a /a
RUN --mount=type=bind,from=team/assets,target=/a true
FROM $TOOL
FROM scratch
`, map[string]string{"TAG": "2"})
	want := map[string]string{"golang:$TAG": "golang:2", "${BASE:-debian}": "debian", "team/assets": "team/assets", "$TOOL": "tool:2"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the bases (-want +got):\n%s", diff)
	}
}
