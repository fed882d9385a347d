// Package ci lets CI systems run their jobs in leases. It reaches a cluster only through package client.
package ci

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

// maxInput bounds each file and message that an adapter reads whole.
const maxInput = 16 << 20

// A config is all that decides where jobs run. It is the operator's, and nothing of a job's can change it.
type config struct {
	// Cluster is the path of a client's configuration. The keys of one may stand here instead.
	Cluster string   `yaml:"cluster"`
	Address string   `yaml:"address"`
	Servers []string `yaml:"servers"`
	CA      string   `yaml:"ca"`
	Token   string   `yaml:"token"`

	Tenant          string       `yaml:"tenant"`
	Pools           []string     `yaml:"pools"`
	Fallback        []string     `yaml:"fallback"`
	Priority        *int         `yaml:"priority"`
	TTL             api.Duration `yaml:"ttl"`
	Wait            api.Duration `yaml:"wait"`
	User            string       `yaml:"user"`
	HoldOnFailure   api.Duration `yaml:"hold_on_failure"`
	InstallTemplate string       `yaml:"install_template"`
}

func readConfig(path string) (c config, err error) {
	content, err := readFile(path)
	if err != nil {
		return c, err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	decoder.KnownFields(true)
	if err := decoder.Decode(&c); err != nil && !errors.Is(err, io.EOF) {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	if (c.Cluster == "") == (c.Address == "") {
		return c, fmt.Errorf(`%s: give "cluster", the path of a file that hostler login has written, or else "address", "ca" and "token"`, path)
	}
	for _, named := range []*string{&c.Cluster, &c.InstallTemplate} {
		if *named != "" && !filepath.IsAbs(*named) {
			*named = filepath.Join(filepath.Dir(path), *named)
		}
	}
	return c, nil
}

func (c config) connect() (connected *client.Client, err error) {
	cluster := client.Config{Address: c.Address, Servers: c.Servers, CA: c.CA, Token: c.Token}
	if c.Cluster != "" {
		cluster, err = client.ReadConfig(c.Cluster)
	}
	if err == nil {
		connected, err = client.New(cluster)
	}
	if err == nil {
		connected.Tenant = cmp.Or(c.Tenant, connected.Tenant)
	}
	return connected, err
}

// request asks for one instance. It is attended, because nobody knows how long a job takes.
func (c config) request(pool string, labels map[string]string) (api.LeaseRequest, client.LeaseOptions) {
	fallback := slices.DeleteFunc(slices.Clone(c.Fallback), func(other string) bool { return other == pool })
	return api.LeaseRequest{Pools: []api.Want{{Pool: pool, Fallback: fallback}}, TTL: c.TTL, Attended: true, Priority: c.Priority, Labels: labels},
		client.LeaseOptions{Wait: cmp.Or(c.Wait, api.DefaultLeaseWait).Std(), Waiting: func(lease api.Lease) { log("waiting: %s", lease.Standing()) }}
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readAll(file, path)
}

func readAll(r io.Reader, name string) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(r, maxInput+1))
	if len(content) > maxInput {
		return nil, fmt.Errorf("%s is over the limit of 16 MiB", name)
	}
	return content, err
}

func log(format string, args ...any) { fmt.Fprintf(os.Stderr, "hostler: "+format+"\n", args...) }

// lastWords is how long an adapter that is being cancelled may take to tidy up.
const lastWords = 10 * time.Second
