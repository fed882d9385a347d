package ci

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"text/template"

	"github.com/hostler/hostler/api"
)

// Where a runner's things are in its instance, and the name of the command that runs its install script.
const (
	scriptDir     = "/opt/garm-bootstrap/"
	installScript = scriptDir + "install"
	authorityFile = "/usr/local/share/ca-certificates/garm.crt"
	runnerCommand = "garm-runner"
)

// A bootstrap is what GARM says of the runner that it wants.
type bootstrap struct {
	Name        string   `json:"name"`
	RepoURL     string   `json:"repo_url"`
	CallbackURL string   `json:"callback-url"`
	MetadataURL string   `json:"metadata-url"`
	Token       string   `json:"instance-token"`
	Group       string   `json:"github-runner-group"`
	Authority   []byte   `json:"ca-cert-bundle"`
	Arch        string   `json:"arch"`
	OSType      string   `json:"os_type"`
	Flavor      string   `json:"flavor"`
	Image       string   `json:"image"`
	Labels      []string `json:"labels"`
	JustInTime  bool     `json:"jit_config_enabled"`
	Tools       []tool   `json:"tools"`
	Options     struct {
		Debug bool `json:"enable_boot_debug"`
	} `json:"user_data_options"`
	Extra struct {
		Template []byte            `json:"runner_install_template"`
		Before   map[string][]byte `json:"pre_install_scripts"`
		Context  map[string]string `json:"extra_context"`
	} `json:"extra_specs"`
}

type tool struct {
	OS       string `json:"os"`
	Arch     string `json:"architecture"`
	URL      string `json:"download_url"`
	FileName string `json:"filename"`
	Checksum string `json:"sha256_checksum"`
	Token    string `json:"temp_download_token"`
}

// installParameters has the names that GARM's own providers give a template, and a Checksum.
type installParameters struct {
	FileName, DownloadURL, TempDownloadToken, Checksum         string
	RunnerUsername, RunnerGroup, RunnerName, RunnerLabels      string
	RepoURL, MetadataURL, CallbackURL, CallbackToken, CABundle string
	GitHubRunnerGroup                                          string
	EnableBootDebug, UseJITConfig                              bool
	ExtraContext                                               map[string]string
}

func (p *provider) user() string { return cmp.Or(p.User, "runner") }

func (p *provider) create(ctx context.Context, garmPool string, existing []api.Lease) error {
	var b bootstrap
	content, err := readAll(os.Stdin, "the input")
	if err == nil {
		err = json.Unmarshal(content, &b)
	}
	pool := map[bool]string{true: b.Flavor, false: b.Image}[strings.Contains(b.Flavor, "/")]
	switch {
	case err != nil:
		return fmt.Errorf("the input does not describe an instance: %w", err)
	case b.Name == "" || pool == "":
		return errors.New(`the input needs a "name", and a pool such as ci/linux as its "image" or "flavor"`)
	case cmp.Or(b.OSType, "linux") != "linux":
		return fmt.Errorf("the os_type is %.80q, and instances run only linux", b.OSType)
	case len(p.Pools) > 0 && !slices.Contains(p.Pools, pool):
		return fmt.Errorf("%.80q is none of this provider's pools (%s)", pool, strings.Join(p.Pools, ", "))
	case slices.ContainsFunc(existing, func(lease api.Lease) bool { return lease.Labels[labelName] == b.Name }):
		return fmt.Errorf("%.80q: %w", b.Name, errDuplicate)
	}
	request, options := p.request(pool, map[string]string{labelController: p.controller, labelPool: garmPool, labelName: b.Name, labelArch: b.Arch})
	if request.Files, err = p.files(b); err != nil {
		return err
	}
	if request.TTL == 0 {
		request.TTL = p.longestTTL(ctx, request.Pools[0].Choices())
	}
	lease, err := p.client.Lease(ctx, request, options)
	if err != nil {
		return err
	}
	if err = p.setUp(ctx, lease, b); err == nil {
		err = json.NewEncoder(os.Stdout).Encode(runnerOf(lease))
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWords)
		defer cancel()
		_, _ = p.client.Release(ctx, lease.ID) // GARM deletes it too
	}
	return err
}

// longestTTL is needed because GARM calls only now and then, and nothing else renews the lease.
func (p *provider) longestTTL(ctx context.Context, names []string) api.Duration {
	longest := api.DefaultMaxTTL
	pools, _ := p.client.Pools(ctx) // the lease meets the same failure
	for _, pool := range pools {
		if slices.Contains(names, pool.Name) || slices.Contains(names, pool.Tenant+":"+pool.Name) {
			longest = min(longest, pool.MaxTTL)
		}
	}
	return longest
}

// files numbers the scripts that come first, since their names are anybody's text.
func (p *provider) files(b bootstrap) (map[string]api.File, error) {
	script, err := p.render(b)
	files := map[string]api.File{installScript: {Base64: script, Mode: "0755"}}
	for at, name := range slices.Sorted(maps.Keys(b.Extra.Before)) {
		files[fmt.Sprint(scriptDir, at)] = api.File{Base64: b.Extra.Before[name], Mode: "0700"}
	}
	if len(b.Authority) > 0 {
		files[authorityFile] = api.File{Base64: b.Authority, Mode: "0644"}
	}
	return files, err
}

func (p *provider) render(b bootstrap) (script []byte, err error) {
	text := b.Extra.Template
	if p.InstallTemplate != "" {
		if text, err = readFile(p.InstallTemplate); err != nil {
			return nil, err
		}
		text = bytes.ReplaceAll(bytes.TrimPrefix(text, []byte("\ufeff")), []byte("\r\n"), []byte("\n"))
	}
	if len(text) == 0 {
		return nil, errors.New(`there is no install script; give "install_template" in the provider's configuration, or runner_install_template in the pool's extra specs`)
	}
	var download tool
	for _, t := range b.Tools {
		if t.OS == "linux" && (t.Arch == b.Arch || t.Arch == "x64" && cmp.Or(b.Arch, "amd64") == "amd64") {
			download = t
		}
	}
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	parsed, err := template.New("the install script").Funcs(template.FuncMap{"quote": quote}).Parse(string(text))
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = parsed.Execute(&out, installParameters{
		FileName: download.FileName, DownloadURL: download.URL, TempDownloadToken: download.Token, Checksum: download.Checksum,
		RunnerUsername: p.user(), RunnerGroup: p.user(), RunnerName: b.Name, RunnerLabels: strings.Join(b.Labels, ","),
		RepoURL: b.RepoURL, MetadataURL: b.MetadataURL, CallbackURL: b.CallbackURL, CallbackToken: b.Token, CABundle: string(b.Authority),
		GitHubRunnerGroup: b.Group, EnableBootDebug: b.Options.Debug, UseJITConfig: b.JustInTime, ExtraContext: b.Extra.Context,
	})
	return out.Bytes(), err
}

// asScript runs a file, also one that names no interpreter.
func asScript(path string) []string { return []string{"sh", "-c", `"$0"`, path} }

// addUser makes the user $0 and trusts the authority in $1. A small image may have no program for either.
const addUser = `[ ! -e "$1" ] || ! command -v update-ca-certificates >/dev/null || update-ca-certificates
! id "$0" >/dev/null 2>&1 || exit 0
! command -v useradd >/dev/null || exec useradd -m "$0"
mkdir -p "/home/$0" /etc
touch /etc/passwd /etc/group
n=1000
while grep -q ":$n:" /etc/passwd /etc/group; do n=$((n + 1)); done
echo "$0:x:$n:$n::/home/$0:/bin/sh" >>/etc/passwd
echo "$0:x:$n:" >>/etc/group
chown "$n:$n" "/home/$0"`

// setUp does as root what cloud-init would, and starts the install script.
func (p *provider) setUp(ctx context.Context, lease api.Lease, b bootstrap) error {
	asRoot := func(what string, command ...string) error {
		end, err := p.client.RunCommand(ctx, lease.ID, api.CommandSpec{Invocation: api.Invocation{Command: command, User: "0", Workdir: "/"}}, nil, os.Stderr, os.Stderr)
		if err == nil && end.Code != 0 {
			err = errors.New(cmp.Or(end.Error, fmt.Sprint("it exited with code ", end.Code)))
		}
		if err != nil {
			return fmt.Errorf("%s in %s: %w", what, lease.Instances[0].Name, err)
		}
		return nil
	}
	instance, err := p.client.Instance(ctx, lease.Instances[0].ID)
	if err == nil && instance.Image != "" { // without one, the users and the authorities are the node's own
		err = asRoot("add the user "+p.user(), "sh", "-ec", addUser, p.user(), authorityFile)
	}
	for at, name := range slices.Sorted(maps.Keys(b.Extra.Before)) {
		if err == nil {
			err = asRoot(fmt.Sprintf("run the script %.80q", name), asScript(fmt.Sprint(scriptDir, at))...)
		}
	}
	if err != nil {
		return err
	}
	return p.startRunner(ctx, lease.ID)
}

func (p *provider) startRunner(ctx context.Context, id string) error {
	_, err := p.client.StartCommand(ctx, id, api.CommandSpec{Name: runnerCommand, Invocation: api.Invocation{Command: asScript(installScript), User: p.user()}})
	return err
}

func (p *provider) stopRunner(ctx context.Context, id string) error {
	if err := p.client.RemoveCommand(ctx, id, runnerCommand); !hasStatus(err, http.StatusNotFound) {
		return err
	}
	return nil
}
