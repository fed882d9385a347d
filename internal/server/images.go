package server

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/control"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/state"
	"github.com/hostler/hostler/internal/store"
)

// Naming is the parameters that name an image. The name is not in the path, for it has slashes.
type Naming struct {
	Scope
	Name string `query:"name" required:"true" doc:"The image's name, such as nginx:1.27, or a URL."`
}

func (n Naming) check(l *Leader) error {
	if err := api.CheckImageName(n.Name); err != nil {
		return api.Problemf(http.StatusUnprocessableEntity, "%v", err)
	}
	return n.Scope.check(l)
}

type importRequest struct {
	Naming
	content io.Reader
}

// Resolve implements huma.Resolver, to get at the body without reading it into memory.
func (in *importRequest) Resolve(exchange huma.Context) []error {
	in.content = exchange.BodyReader()
	return nil
}

func (l *Leader) addImageRoutes() {
	answer(l, route("GET /v1/images", "list-images", "List the images"), l.listImages)
	perform(l, route("DELETE /v1/images", "remove-image", "Remove an image that no blueprint uses"),
		func(ctx context.Context, in *Naming) error { return l.Control.RemoveImage(ctx, in.Tenant, in.Name) })
	stream(l, streaming[api.PullProgress](l, eventStreamType, route("POST /v1/images/pull", "pull-image", "Pull an image from its registry or its URL")), l.pullImage)
	answer(l, route("POST /v1/images/tag", "tag-image", "Give an image a further name"), l.tagImage)
	stream(l, sending(rawType, "The archive or the disk. An answer that breaks off must not be used.",
		route("GET /v1/images/export", "export-image", "Download an imported image as an OCI archive, or its root disk")), l.exportImage)
	importing := route("POST /v1/images/import", "import-image", "Import an image from an OCI or Docker archive, a tar of a root directory, or a disk")
	answer(l, importing, l.importImage)
	l.api.OpenAPI().Paths[importing.Path].Post.RequestBody = &huma.RequestBody{Required: true, Content: binaryContent(tarType)}
}

func imageOf(v *store.View, image *state.Image, users map[string][]string) api.Image {
	var holders []string
	for _, node := range state.NodesByOriginal.Find(v, image.Digest) {
		if node.State != api.NodeDown {
			holders = append(holders, node.Name)
		}
	}
	source := api.SourceRegistry
	if api.IsImageURL(image.Name) {
		source = api.SourceURL
	} else if image.Repository == "" {
		source = cmp.Or(image.Source, api.SourceImport)
	}
	return api.Image{
		Source: source, Nodes: holders, Form: cmp.Or(string(image.Form), "layers"), Disk: image.Disk, Version: image.Version,
		Name: image.Name, Tenant: image.Tenant, Digest: image.Digest, Size: image.Size, Imported: image.Repository == "", UsedBy: users[image.Key()], Updated: image.Updated,
	}
}

type imagesRequest struct {
	Coverage
	Paging
	Shared bool `query:"shared" doc:"Also the imported images of the tenants above, and of default, which the chosen tenants can use."`
}

// sharers returns the tenants whose imported images the request takes in besides.
func (in *imagesRequest) sharers(caller api.Caller, covers func(string) bool) (tenants []string) {
	candidates := []string{in.Tenant, in.Within}
	for _, binding := range caller.Roles {
		candidates = append(candidates, binding.Tenant)
	}
	for _, tenant := range candidates {
		if in.Shared && covers(tenant) {
			tenants = append(tenants, state.Lineage(tenant)...)
		}
	}
	return tenants
}

func (l *Leader) listImages(ctx context.Context, in *imagesRequest) (api.Page[api.Image], error) {
	covers, sees := in.covers(ctx), sightOf(ctx)
	sharers := in.sharers(callerOf(ctx), covers)
	return read(l, func(v *store.View) (api.Page[api.Image], error) {
		images := slices.DeleteFunc(state.Images.All(v), func(i *state.Image) bool {
			return !covers(i.Tenant) && (i.Repository != "" || !slices.Contains(sharers, i.Tenant))
		})
		users := control.ImageUsers(v)
		return page(in.Paging, images, (*state.Image).Key, func(image *state.Image) api.Image {
			shown := imageOf(v, image, users)
			if !sees(image.Tenant) {
				shown.UsedBy = nil
			}
			return shown
		})
	})
}

func (l *Leader) nameImage(ctx context.Context, in Naming, resolved link.ResolvedImage) (api.Image, error) {
	image, err := l.Control.NameImage(ctx, in.Tenant, in.Name, resolved)
	if err != nil {
		return api.Image{}, err
	}
	return l.secure(ctx, &image), nil
}

// secure makes the second copy before an answer is given, so that losing one node loses no import.
func (l *Leader) secure(ctx context.Context, image *state.Image) api.Image {
	if image.Repository == "" {
		l.makeCopies(ctx, "")
	}
	return l.showImage(image)
}

func (l *Leader) showImage(image *state.Image) (shown api.Image) {
	l.Store.Read(func(v *store.View) { shown = imageOf(v, image, control.ImageUsers(v)) })
	return shown
}

// byRoom takes all nodes with plenty for equal. The first of them is this server's own, which saves a hop.
func byRoom(a, b *nodeLink) int {
	const plenty = int64(20 * api.GiB)
	return cmp.Compare(min(a.beat().DiskSpare, plenty), min(b.beat().DiskSpare, plenty))
}

func (l *Leader) importImage(ctx context.Context, in *importRequest) (api.Image, error) {
	if err := checkGivenName(in.Name); err != nil {
		return api.Image{}, err
	}
	nodes := l.linked()
	if len(nodes) == 0 {
		return api.Image{}, errNoNode
	}
	node := slices.MaxFunc(nodes, byRoom)
	resolved, err := link.Ask[link.ResolvedImage](ctx, node.Client, "/images/import?name="+url.QueryEscape(in.Name), io.NopCloser(in.content))
	if err == nil {
		err = l.awaitOriginal(ctx, node.peer.Name, resolved.Digest)
	}
	if err != nil {
		return api.Image{}, err
	}
	return l.nameImage(ctx, in.Naming, resolved)
}

// pullerOf returns a node that could run an image: the one that has resolved it, if that could or none could.
func (l *Leader) pullerOf(image link.Image, resolver *nodeLink) *nodeLink {
	nodes, at := append([]*nodeLink{resolver}, l.linked()...), 0
	l.Store.Read(func(v *store.View) {
		at = slices.IndexFunc(nodes, func(linked *nodeLink) bool {
			node := state.Nodes.Get(v, linked.peer.Name)
			return node != nil && slices.Contains(strings.Split(image.Architectures, ","), node.Machine.Architecture)
		})
	})
	return nodes[max(at, 0)]
}

func (l *Leader) pullImage(ctx context.Context, in *Naming) (http.HandlerFunc, error) {
	if err := l.mayFetch(in.Tenant, in.Name); err != nil && (!api.IsImageURL(in.Name) || l.knownImage(in.Tenant, in.Name) == nil) {
		return nil, err
	}
	if api.IsImageURL(in.Name) {
		return l.pullURL(ctx, in), nil
	}
	var reply io.ReadCloser
	resolved, node, err := l.askRegistry(ctx, in.Tenant, in.Name)
	if err == nil {
		reply, err = l.pullerOf(resolved.Image, node).Post(ctx, "/images/pull?"+l.fetchQuery(in.Tenant, in.Name), nil)
	}
	if err != nil {
		return nil, api.Problemf(http.StatusFailedDependency, "image %s: %v", in.Name, err)
	}
	return func(w http.ResponseWriter, _ *http.Request) {
		defer reply.Close()
		events, messages := openEventStream[api.PullProgress](w), json.NewDecoder(reply)
		for {
			var heard link.PullProgress
			err := messages.Decode(&heard)
			told := api.PullProgress{Done: heard.Done, Total: heard.Total, Error: heard.Error}
			if err == nil && heard.Image != nil {
				told.Image = new(api.Image)
				*told.Image, err = l.nameImage(ctx, *in, *heard.Image)
			}
			if err != nil {
				told = api.PullProgress{Error: "the pull broke off: " + err.Error() + "; try again"}
			}
			if events.send("", told); told.Image != nil || told.Error != "" {
				return
			}
		}
	}, nil
}
