package e2e

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/e2e/lab"
)

type etcdPair struct {
	Key      []byte `json:"key"`
	Value    []byte `json:"value,omitempty"`
	RangeEnd []byte `json:"range_end,omitempty"`
}

// rewriteTemplates changes what a cluster's stock etcd holds, behind its back.
func rewriteTemplates(t *testing.T, c *lab.Cluster, change func(string) string) {
	ask := func(verb string, pair etcdPair) (answer struct{ Kvs []etcdPair }) {
		question, _ := json.Marshal(pair)
		flags := c.ServerFlags
		text := c.Switch.Shell(`curl -sSf --noproxy '*' --cacert "$2" --cert "$3" --key "$4" "$1" -d "$5"`, flags[1]+"/v3/kv/"+verb, flags[3], flags[5], flags[7], string(question))
		lab.Check(t, json.NewDecoder(strings.NewReader(text)).Decode(&answer))
		return answer
	}
	for _, pair := range ask("range", etcdPair{Key: []byte("/hostler/data/rows/templates/"), RangeEnd: []byte("/hostler/data/rows/templates0")}).Kvs {
		ask("put", etcdPair{Key: pair.Key, Value: []byte(change(string(pair.Value)))})
	}
}

// Templates that no validation lets in make an agent panic where it takes an assignment, in a worker, and on a goroutine beside one.
func TestAPanicInAnAgentFailsOnlyItsInstance(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t).UseStockEtcd().Grow(1, 0)
	node := c.Node("n1")
	node.Apply(`name: shop
x-run: &run {kind: process, command: [sleep, "1000"], stop_grace: 0s}
services:
  sound: {<<: *run}
  assigned: {<<: *run, stop_grace: 7s}
  checked: {<<: *run, env: {DAMAGE: kind}, health: {exec: ["true"], interval: 100ms}}
  signed: {<<: *run, env: {DAMAGE: kind}, identity: {audience: vault}}
`)
	before := node.Instances()
	node.Daemon.Signal(syscall.SIGTERM)
	node.Daemon.Wait()
	rewriteTemplates(t, c, func(row string) string {
		if strings.Contains(row, "DAMAGE") {
			return strings.Replace(row, `"kind":"process"`, `"kind":"unheard-of"`, 1)
		}
		return strings.Replace(row, `"stop_grace":"7s"`, `"stop_grace":null`, 1)
	})
	node.Up()
	for name, place := range map[string]string{"shop/assigned-0": "agent/worker.go", "shop/checked-0": "agent/", "shop/signed-0": "agent/credentials.go"} {
		node.Await(name, func(i api.Instance) bool { return !i.Ready && strings.Contains(i.Reason, "internal error at "+place) })
		if err := syscall.Kill(before[name].PID, 0); err != nil || before[name].PID == 0 {
			t.Errorf("the process of %s has gone: %v", name, err)
		}
	}
	equal(t, "the sound instance's process", node.Await("shop/sound-0", lab.IsReady).PID, before["shop/sound-0"].PID)
	lab.Contains(t, node.Must("events", "-o", "json"), "instance.failing")
	node.Apply("name: blog\nservices: {web: {kind: process, command: [sleep, '1000'], stop_grace: 0s}}")
	node.Must("destroy", "shop")
	equal(t, "the instances that are left", len(node.Instances()), 1)
}
