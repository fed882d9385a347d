package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/machine"
)

// upFlags holds the flags of up that need parsing.
type upFlags struct {
	labels                                     []string
	cidr, advertise, join, keepCPU, keepMemory string
	etcdCA, etcdCertificate, etcdKey           string
	secretKey                                  string
}

func (a *app) up() *cobra.Command {
	config := machine.Config{CertificateLife: auth.DefaultLife}
	var texts upFlags
	command := &cobra.Command{
		Use: "up", Short: "Run this machine as a node of a new cluster, or of the one that it joins, in the foreground", Args: arity(0, 0),
		Example: "  sudo hostler up  # the first server of a new cluster\n  sudo hostler up --join @token.txt --label rack=r2",
		Long: "Run this machine in the foreground: as the first server of a new cluster, or with --join as a node or\n" +
			"a server of one that exists. Once a server can take work, it writes DIR/admin.json for clients.\n" +
			"Stopping it stops no workload: `hostler down` does that.",
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if err := errors.Join(texts.parseNode(&config), checkIngressPorts(config), texts.parseCluster(&config, command.Flags().Changed("join"))); err != nil {
				return badInput(err)
			}
			config.Log = a.logger()
			slog.SetDefault(config.Log) // for package panics
			ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // a second signal ends it at once
			if err = machine.Up(ctx, config); err != nil {
				return &exit{statusFailed, err}
			}
			config.Log.Info("stopped; workloads keep running until `hostler down`")
			return nil
		},
	}
	machineFlags(command, &config)
	deviceFlags(command, &config)
	ingressFlags(command, &config)
	flags := command.Flags()
	flags.StringVar(&texts.join, "join", "", "a token from \"hostler node token\", or @FILE that holds one; ignored once the node has joined")
	flags.StringVar(&config.Listen, "listen", "0.0.0.0:7460", "the HOST:PORT of a server")
	flags.StringVar(&texts.advertise, "advertise", "", "the address at which other nodes reach this one (default: the one towards the servers, or the default route's)")
	flags.StringVar(&config.Name, "name", "", "the node's name, fixed once it is in a cluster (default: the host's)")
	flags.StringArrayVar(&texts.labels, "label", nil, "a NAME=VALUE that describes the node; may be repeated")
	flags.StringVar(&config.Partition, "partition", "", "the partition that the node enters when it first joins (default \""+api.DefaultPartition+"\")")
	flags.StringVar(&texts.keepCPU, "keep-cpu", "0.1", "cores to keep back for the host")
	flags.StringVar(&texts.keepMemory, "keep-memory", "256Mi", "memory to keep back for the host")
	flags.IntVar(&config.MaxProcesses, "max-processes", api.DefaultMaxProcesses, "how many processes and threads each confined container may have")
	flags.StringVar(&texts.cidr, "network-range", "", "the CIDR of the default network (default: a /16 that no node routes)")
	durationVar(flags, (*api.Duration)(&config.CertificateLife), "certificate-life", "how long the nodes' certificates last; each is renewed half way")
	flags.StringSliceVar(&config.Etcd, "etcd", nil, "the URLs of an etcd to use in place of the embedded one")
	flags.StringVar(&texts.etcdCA, "etcd-ca", "", "a PEM file with that etcd's authority (default: the system's)")
	flags.StringVar(&texts.etcdCertificate, "etcd-cert", "", "a PEM file with a client certificate for that etcd")
	flags.StringVar(&texts.etcdKey, "etcd-key", "", "a PEM file with its key")
	flags.StringVar(&texts.secretKey, "secret-key", "", "with --etcd, a file with the key of the cluster's secrets (default: DIR/secret.key, made or had from another server)")
	return command
}

func (f upFlags) parseNode(config *machine.Config) (err error) {
	if err := api.CheckLabel(config.Name); err != nil && config.Name != "" {
		return fmt.Errorf("--name: %w", err)
	}
	_, port, _ := net.SplitHostPort(config.Listen)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return fmt.Errorf("--listen %q: write it as HOST:PORT, like 0.0.0.0:7460", config.Listen)
	}
	if config.DataDir == "" {
		return fmt.Errorf("--data-dir is empty; leave it out for %s", client.DefaultDataDir)
	}
	if config.Advertise, _ = netip.ParseAddr(f.advertise); f.advertise != "" && (!config.Advertise.Is4() || config.Advertise.IsUnspecified()) {
		return fmt.Errorf("--advertise %q: give one of this machine's IPv4 addresses, with no port", f.advertise)
	}
	if config.KeepCPU, err = api.ParseCPU(f.keepCPU); err != nil || config.KeepCPU < 0 {
		return fmt.Errorf("--keep-cpu %q: write a number of cores, like 0.5", f.keepCPU)
	}
	if config.KeepMemory, err = api.ParseSize(f.keepMemory); err != nil {
		return fmt.Errorf("--keep-memory: %w", err)
	}
	// The runtime's own threads need the least, and the kernel takes no more than the most.
	if least, most := 32, 1<<22; config.MaxProcesses < least || config.MaxProcesses > most {
		return fmt.Errorf("--max-processes: give a number from %d to %d", least, most)
	}
	if err := api.CheckLabel(config.Partition); err != nil && config.Partition != "" {
		return fmt.Errorf("--partition: %w", err)
	}
	if slices.Contains(config.CDIDirs, "") {
		return errors.New("--cdi-dir is empty; give a directory, or leave it out")
	}
	config.Labels, err = f.nodeLabels()
	return err
}

func (f upFlags) nodeLabels() (map[string]string, error) {
	labels, err := pairs("label", f.labels)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if err := api.CheckNodeLabel(key, labels[key]); err != nil {
			return nil, fmt.Errorf("--label: %w", err)
		}
		if labels[key] == "" {
			return nil, fmt.Errorf("--label %s has no value; give one, or leave the label out", key)
		}
	}
	return labels, err
}

func (f upFlags) parseCluster(config *machine.Config, joining bool) (err error) {
	if f.cidr != "" {
		if config.Range, err = (api.NetworkSpec{Range: f.cidr}).Prefix(); err != nil {
			return fmt.Errorf("--network-range: %w", err)
		}
	}
	if config.CertificateLife < 4*time.Second {
		return errors.New("--certificate-life is too short to renew in; use a duration like 720h")
	}
	if path, inFile := strings.CutPrefix(f.join, "@"); inFile {
		content, err := os.ReadFile(path)
		if f.join = string(content); err != nil {
			return fmt.Errorf("--join: %w; a node that has joined can do without the flag", err)
		}
	}
	if joining { // an empty token must not found a cluster of its own
		token, err := auth.ParseJoinToken(f.join)
		if config.Join = &token; err != nil {
			return fmt.Errorf("--join: %w", err)
		}
	}
	if config.SecretKey, err = readSecretKey(f.secretKey, config.Etcd); err != nil {
		return err
	}
	config.EtcdTLS, err = f.etcdTLS(config.Etcd)
	return err
}

// etcdTLS returns nil for an etcd on loopback without TLS, the one place where plain HTTP is taken: etcd holds the cluster's key.
func (f upFlags) etcdTLS(endpoints []string) (config *tls.Config, err error) {
	for _, endpoint := range endpoints {
		parsed, err := url.Parse(endpoint)
		if err != nil || parsed.Host == "" || parsed.Scheme != "https" && parsed.Scheme != "http" {
			return nil, fmt.Errorf("--etcd %q: write it like https://192.0.2.7:2379", endpoint)
		}
		if address, _ := netip.ParseAddr(parsed.Hostname()); parsed.Scheme == "https" {
			config = &tls.Config{MinVersion: tls.VersionTLS12}
		} else if !address.IsLoopback() && parsed.Hostname() != "localhost" {
			return nil, fmt.Errorf("--etcd %s: etcd holds the cluster's key, so beyond loopback it needs https", endpoint)
		}
	}
	if config == nil {
		if f.etcdCA+f.etcdCertificate+f.etcdKey != "" {
			err = errors.New("--etcd-ca, --etcd-cert and --etcd-key go with --etcd https://…")
		}
		return nil, err
	}
	if f.etcdCA != "" {
		content, err := os.ReadFile(f.etcdCA)
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(content) {
			return nil, fmt.Errorf("--etcd-ca: %w", cmp.Or(err, errors.New(f.etcdCA+" holds no PEM certificate; give that of etcd's authority")))
		}
	}
	if f.etcdCertificate+f.etcdKey != "" {
		if _, err := tls.LoadX509KeyPair(f.etcdCertificate, f.etcdKey); err != nil {
			return nil, fmt.Errorf("--etcd-cert and --etcd-key: %w", err)
		}
		// Read at each handshake, so that renewing the files is enough.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(f.etcdCertificate, f.etcdKey)
			return &pair, err
		}
	}
	return config, nil
}

// readSecretKey reads the file that up's --secret-key names, if it names one.
func readSecretKey(name string, etcd []string) (auth.SealingKey, error) {
	const longest = 4096
	if name == "" {
		return nil, nil
	}
	if len(etcd) == 0 {
		return nil, errors.New("--secret-key goes with --etcd; with the embedded one, a server gets the key when it joins")
	}
	key, err := readSecret(name)
	if err != nil {
		return nil, fmt.Errorf("--secret-key: %w", cmp.Or(errors.Unwrap(err), err))
	}
	if len(bytes.TrimSpace(key)) < auth.MinSealingKey || len(key) > longest {
		return nil, fmt.Errorf("--secret-key: %s must hold %d to %d random bytes; `head -c 32 /dev/urandom | base64` makes a key", name, auth.MinSealingKey, longest)
	}
	return key, nil
}
