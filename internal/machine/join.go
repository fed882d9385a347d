//go:build linux

package machine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/agent"
	"github.com/hostler/hostler/internal/atomicfile"
	"github.com/hostler/hostler/internal/auth"
	"github.com/hostler/hostler/internal/buildinfo"
	"github.com/hostler/hostler/internal/link"
	"github.com/hostler/hostler/internal/store"
	"github.com/hostler/hostler/internal/wake"
)

var errRemoved = errors.New("this node has been removed from the cluster, and its workloads are stopped; to come back, start it with --join and a new token")

func (r *running) errExpired() error {
	return fmt.Errorf("this node's certificate expired at %s by this machine's clock; set the clock if it is wrong, or start with --join and a new token, which keeps its instances",
		r.credentials.Expiry().Format(time.RFC3339))
}

// mustJoin reports whether the token has to be used. A node that has joined ignores it, so the same flags do for every start.
func (r *running) mustJoin() (bool, error) {
	id, enrolled := r.identity, r.credentials.Enrolled()
	expired := enrolled && !id.Server && time.Now().After(r.credentials.Expiry())
	switch {
	case len(r.Etcd) > 0 && (r.Join != nil && !r.Join.Server || r.Join == nil && enrolled && !id.Server):
		return false, errors.New("only a server talks to etcd; leave --etcd out, or join with a token from `hostler node token --server`")
	case id.Removed && (r.Join == nil || id.JoinedWith == auth.JoinTokenID(r.Join.Secret)):
		return false, errRemoved
	case r.Join == nil && !enrolled && id.JoinedWith != "":
		return false, errors.New("this node has not finished joining; start it with --join again")
	case r.Join == nil && expired:
		return false, r.errExpired()
	case r.Join == nil:
		return false, nil
	case !enrolled || id.Removed:
		return true, nil
	case r.hasOutgrownToken():
	default:
		ours, missed := r.meetTokensCluster()
		if !ours {
			return false, fmt.Errorf("%s belongs to another cluster than the token's; choose another --data-dir, or run `hostler down` and delete it", r.dir.path)
		}
		if missed && id.Server && len(r.Etcd) == 0 {
			return false, fmt.Errorf("this server was removed before `hostler rotate ca`, or restored from before that; run `hostler down`, delete %s, and join again", r.dir.path)
		}
		expired = expired || missed && !id.Server
	}
	if r.Join.Server && !id.Server && id.JoinedWith != auth.JoinTokenID(r.Join.Secret) { // one that has stepped down has used its token
		return true, nil
	}
	return expired || id.Server && r.Join.Server && len(r.Etcd) == 0 && !store.HasMember(r.dir.file(etcdDir)), nil
}

// join gets the node its certificate, and a server the authority too. It returns etcd's members.
func (r *running) join(ctx context.Context) ([]link.Member, error) {
	var response link.JoinResponse
	var err error
	if !r.identity.Removed {
		response, err = r.askToJoin(ctx)
	}
	if problem, ok := errors.AsType[*api.Problem](err); r.identity.Removed || ok && problem.Status == http.StatusGone {
		r.credentials.Discard()
		if r.credentials, err = auth.OpenIdentity(r.dir.path); err == nil {
			response, err = r.askToJoin(ctx)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot join: %w", err)
	}
	if r.identity.Server {
		if err := atomicfile.Write(r.dir.file(authorityFile), []byte(response.Authority), atomicfile.SurvivePowerCut); err != nil {
			return nil, err
		}
	}
	if response.SecretKeys != nil {
		if err := r.keyring.keep(response.SecretKeys); err != nil {
			return nil, err
		}
	}
	r.identity = identity{Name: r.Name, Server: r.identity.Server, Servers: response.Servers, JoinedWith: auth.JoinTokenID(r.Join.Secret), Authorities: r.identity.Authorities}
	if err := r.dir.saveIdentity(r.identity); err != nil {
		return nil, err
	}
	return response.Members, r.install(response.Certificate)
}

// askToJoin outlasts a change of leader. Joining twice with one key is the same as joining once.
func (r *running) askToJoin(ctx context.Context) (link.JoinResponse, error) {
	for deadline := time.Now().Add(10 * time.Second); ; {
		response, err := r.askEachServer(ctx)
		problem, answered := errors.AsType[*api.Problem](err)
		if !answered || problem.Status < http.StatusInternalServerError || time.Now().After(deadline) || !wake.Sleep(ctx, 200*time.Millisecond) {
			return response, err
		}
	}
}

// askEachServer tries them in turn. The handshake checks the authority's fingerprint, so the secret goes to no other.
func (r *running) askEachServer(ctx context.Context) (response link.JoinResponse, failure error) {
	transport := &http.Transport{
		TLSClientConfig: auth.JoinTLS(r.Join.Fingerprint), DisableKeepAlives: true,
		DialContext: (&net.Dialer{Timeout: 5 * time.Second}).DialContext, TLSHandshakeTimeout: 5 * time.Second, ResponseHeaderTimeout: 30 * time.Second,
	}
	for _, server := range r.Join.Servers {
		content, _ := json.Marshal(link.JoinRequest{Name: r.Name, Key: r.credentials.PublicKey, Server: r.address, ExternalEtcd: len(r.Etcd) > 0, Time: time.Now(), Protocol: buildinfo.Protocol()})
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+server+link.JoinPath, bytes.NewReader(content))
		if err != nil {
			return response, err
		}
		request.Header.Set("Authorization", "Bearer "+r.Join.Secret)
		answer, err := transport.RoundTrip(request)
		if errors.Is(err, auth.ErrOtherCluster) {
			failure = errors.Join(failure, fmt.Errorf("the server at %s: %w", server, err))
			continue
		} else if err != nil {
			failure = errors.Join(failure, fmt.Errorf("the server at %s is unreachable: %w; check that it is up, its --advertise, and the firewalls between", server, err))
			continue
		}
		problem := &api.Problem{}
		if answer.StatusCode == http.StatusOK {
			err = json.NewDecoder(answer.Body).Decode(&response)
		} else if err = json.NewDecoder(answer.Body).Decode(problem); err == nil {
			err = problem
		}
		if _ = answer.Body.Close(); err == nil || problem.Status != 0 && problem.Status < http.StatusInternalServerError {
			return response, err
		}
		failure = errors.Join(failure, err)
	}
	return response, failure
}

// leave stops the workloads of a node that has been removed, since they run elsewhere now, and discards what made it a server.
func leave(ctx context.Context, dir *dataDir, config Config) error {
	id, err := dir.identify("", true)
	if err != nil {
		return err
	}
	node, err := agent.Open(agent.Config{Dir: dir.path, Runtime: config.Runtime, Log: config.Log})
	if err == nil {
		_, err = node.Down(ctx, math.MaxInt64)
	}
	if id.Removed = true; err == nil {
		err = dir.saveIdentity(id)
	}
	if err != nil {
		return fmt.Errorf("this node has been removed from the cluster, and cannot stop its workloads: %w", err)
	}
	for _, name := range []string{etcdDir, authorityFile, secretKeyFile, nextSecretKeyFile, client.AdminFile} {
		_ = os.RemoveAll(dir.file(name))
	}
	return errRemoved
}
