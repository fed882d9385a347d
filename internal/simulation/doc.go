// Package simulation has only tests. They run the real servers and agents on fake time, on a made-up network,
// etcd and machines, under the faults and requests that a seed gives, and hold them to the cluster's promises.
package simulation
