package ci

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
	"github.com/hostler/hostler/internal/buildinfo"
)

// jobVariable carries a job's identity from the config stage to the others. A job's own variables all get a prefix, so none can set it.
const jobVariable = "HOSTLER_GITLAB_JOB"

// Where a job's sources and caches are in its instance.
const buildsDir, cacheDir = "/builds", "/cache"

// killedStatus is that of a script which has run out of memory or ended its instance, by its own fault.
const killedStatus = 137

// A scriptFailure is the job's own fault, and not the executor's.
type scriptFailure struct{ code int }

func (f scriptFailure) Error() string { return fmt.Sprint("the script exited with code ", f.code) }

// GitLab runs one stage of a custom executor, and returns its exit status. The arguments are the stage, the configuration's path, and the runner's own.
func GitLab(ctx context.Context, args []string) int {
	err := runStage(ctx, args)
	if failure, ok := errors.AsType[scriptFailure](err); ok {
		if path := os.Getenv("BUILD_EXIT_CODE_FILE"); path != "" {
			_ = os.WriteFile(path, []byte(strconv.Itoa(failure.code)), 0o600) // without it, the job has failed all the same
		}
		return statusIn("BUILD_FAILURE_EXIT_CODE", 1)
	}
	if err != nil {
		log("%v", err)
		return statusIn("SYSTEM_FAILURE_EXIT_CODE", 2)
	}
	return 0
}

func statusIn(variable string, otherwise int) int {
	status, _ := strconv.Atoi(os.Getenv(variable))
	return cmp.Or(status, otherwise)
}

// A gitlabJob is what an executor knows of the job at hand.
type gitlabJob struct {
	config
	client *client.Client
	labels map[string]string
	image  string
}

func runStage(ctx context.Context, args []string) (err error) {
	if len(args) < 2 || len(args) != map[string]int{"config": 2, "prepare": 2, "run": 4, "cleanup": 2}[args[0]] {
		return errors.New("the runner is to call `hostler gitlab config|prepare|run|cleanup FILE`, and adds a script and its stage to run")
	}
	var job gitlabJob
	if job.config, err = readConfig(args[1]); err != nil {
		return err
	}
	if len(job.Pools) == 0 {
		return fmt.Errorf(`%s: give "pools", those that jobs may use, like [ci/linux]`, args[1])
	}
	if args[0] == "config" {
		return describeExecutor()
	}
	if job.client, err = job.connect(); err != nil {
		return err
	}
	if err := job.identify(); err != nil {
		return err
	}
	leases, err := job.client.Leases(ctx, client.LeaseFilter{Labels: job.labels})
	switch {
	case err != nil:
		return err
	case args[0] == "run":
		return job.run(ctx, leases, args[2], args[3])
	}
	// A second prepare starts afresh too.
	for _, lease := range leases {
		if _, err := job.client.Finish(ctx, lease.ID); err != nil {
			return err
		}
	}
	if args[0] == "prepare" {
		return job.prepare(ctx)
	}
	return nil
}

func describeExecutor() error {
	type driver struct {
		Name    string `json:"name"`
		Version string `json:"version"`
	}
	return json.NewEncoder(os.Stdout).Encode(struct {
		BuildsDir string            `json:"builds_dir"`
		CacheDir  string            `json:"cache_dir"`
		Shared    bool              `json:"builds_dir_is_shared"`
		Driver    driver            `json:"driver"`
		JobEnv    map[string]string `json:"job_env"`
	}{buildsDir, cacheDir, false, driver{"Hostler", buildinfo.Get().Version}, map[string]string{jobVariable: rand.Text()}})
}

// identify finds the label of the job's lease in what the job cannot forge.
func (j *gitlabJob) identify() error {
	// A job that changed its token could only claim to be one whose token it knows.
	identity := cmp.Or(os.Getenv(jobVariable), os.Getenv("CUSTOM_ENV_CI_JOB_TOKEN"))
	j.image, j.labels = os.Getenv("CUSTOM_ENV_CI_JOB_IMAGE"), map[string]string{}
	if path := os.Getenv("JOB_RESPONSE_FILE"); path != "" {
		var response struct {
			ID    int64
			Token string
			Image struct{ Name string }
		}
		content, err := readFile(path)
		if err == nil {
			err = json.Unmarshal(content, &response)
		}
		if err != nil || response.ID == 0 {
			return fmt.Errorf("JOB_RESPONSE_FILE does not describe a job: %w", cmp.Or(err, errors.New("it has no id")))
		}
		identity, j.image, j.labels["gitlab.id"] = fmt.Sprint(response.ID, " ", response.Token), response.Image.Name, strconv.FormatInt(response.ID, 10)
	}
	if identity == "" {
		return errors.New("nothing says which job this is; give the runner a config_exec, or upgrade it")
	}
	j.labels["gitlab.job"] = fmt.Sprintf("%.16x", sha256.Sum256([]byte(identity)))
	return nil
}

func (j *gitlabJob) prepare(ctx context.Context) error {
	pool := j.Pools[0]
	if slices.Contains(j.Pools, j.image) {
		pool = j.image
	} else if j.image != "" {
		log("the image %.80q is none of this runner's pools (%s), so the job gets the first", j.image, strings.Join(j.Pools, ", "))
	}
	request, options := j.request(pool, j.labels)
	request.MayHold = j.HoldOnFailure
	lease, err := j.client.Lease(ctx, request, options)
	if err != nil {
		return err
	}
	fmt.Printf("Running in %s on %s, as %s\n", lease.Instances[0].Name, lease.Instances[0].Node, lease.ID)
	instance, err := j.client.Instance(ctx, lease.Instances[0].ID)
	if err != nil || instance.Image == "" { // without one, the directories are the node's own
		return err
	}
	// The job's user may have no right to make them. If this fails too, the job's own try says why.
	mkdir := api.Invocation{Command: []string{"mkdir", "-p", "-m", "1777", buildsDir, cacheDir}, User: "0", Workdir: "/"}
	_, err = j.client.RunCommand(ctx, lease.ID, api.CommandSpec{Invocation: mkdir}, nil, nil, nil)
	return err
}

func (j *gitlabJob) run(ctx context.Context, leases []api.Lease, path, stage string) error {
	script, err := os.Open(path)
	if err != nil {
		return err
	}
	defer script.Close()
	if len(leases) == 0 {
		return j.explainAbsence(ctx)
	}
	lease, err := j.client.Renew(ctx, leases[len(leases)-1].ID, 0)
	if err != nil {
		return err
	}
	running, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	go func() { leave(j.client.KeepAlive(running, lease)) }()
	// The script holds secrets, so it is in no file and no command line. It is read whole, or its commands could eat it.
	shell := []string{"sh", "-c", `exec "$(command -v bash || echo sh)" -c "$0"`, `eval "$(cat)"`}
	end, err := j.client.RunCommand(running, lease.ID, api.CommandSpec{Invocation: api.Invocation{Command: shell, User: j.User}}, script, os.Stdout, os.Stderr)
	if err == nil && end.Code == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWords)
	defer cancel()
	switch now, _ := j.client.GetLease(ctx, lease.ID); {
	case now.State.Ended():
		return errors.New(now.Outcome())
	case err != nil:
		return cmp.Or(context.Cause(running), err)
	case end.Error != "" && end.Code != killedStatus:
		return errors.New(end.Error)
	case end.Error != "":
		log("%s", end.Error)
	}
	if j.HoldOnFailure > 0 && stage != "after_script" {
		if _, err := j.client.Hold(ctx, lease.ID, api.HoldRequest{For: j.HoldOnFailure, Reason: fmt.Sprintf("%.80s exited with code %d", stage, end.Code)}); err != nil {
			log("cannot hold %s: %v", lease.ID, err)
		} else {
			log("%s is held for %s; look with `hostler exec -it %[1]s -- sh`", lease.ID, j.HoldOnFailure)
		}
	}
	return scriptFailure{end.Code}
}

func (j *gitlabJob) explainAbsence(ctx context.Context) error {
	if ended, _ := j.client.Leases(ctx, client.LeaseFilter{Labels: j.labels, Ended: true}); len(ended) > 0 {
		return errors.New(ended[len(ended)-1].Outcome())
	}
	return errors.New("the job has no lease; give the runner a prepare_exec")
}
