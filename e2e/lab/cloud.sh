#!/bin/sh
# A GARM external provider whose machines are namespaces on the lab's switch. It does with a bootstrap what the real ones and cloud-init do.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
# This sets state, dir, switch, gateway, stages and test.
. "$GARM_PROVIDER_CONFIG_FILE"
exec 3<&-

on() { target=$1; shift; nsenter --target "$target" --net --mount -- "$@"; }

create() {
	input=$(cat)
	field() { printf %s "$input" | jq -er "$1"; }
	field '.tools[] | select(.os == "linux" and (.architecture == "x64" or .architecture == "arm64")) | .filename, .download_url' >/dev/null
	field '.extra_specs.runner_install_template, ."instance-token"' >/dev/null
	name=$(field .name)
	[ ${#name} -ge 15 ] && [ "$(field .pool_id)" = "$GARM_POOL_ID" ]
	[ "$(field .flavor)" != sold-out ] || { echo "InsufficientInstanceCapacity" >&2; exit 1; }
	number=100
	until mkdir "$state/taken.$number" 2>/dev/null; do number=$((number + 1)); done
	machine=$state/machines/$name
	mkdir "$machine"
	field '.extra_specs.pre_install_scripts[]' | base64 -d >"$machine/user-data"
	echo "m$number" >"$machine/link"
	nsenter --target "$switch" --net --mount -- setsid unshare --net --mount sh -c 'echo $$ >"$0/pid"; exec tail --pid="$1" -f /dev/null' "$machine" "$test" >/dev/null 2>&1 &
	until [ -s "$machine/pid" ]; do sleep 0.01; done
	pid=$(cat "$machine/pid")
	on "$switch" sh -ec 'ip link add "$0" master lan type veth peer name eth0 netns "$1"; ip link set "$0" up' "m$number" "$pid"
	on "$pid" sh -ec 'mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /root; mkdir -p "$2"
		ip link set lo up; ip address add "$0/24" dev eth0; ip link set eth0 up; ip route add default via "$1"' "${gateway%.*}.$number" "$gateway" "$stages"
	if rm "$state/hang" 2>/dev/null; then
		echo $$ >"$state/hanging"
		exec tail --pid="$test" -f /dev/null
	fi
	nsenter --target "$pid" --net --mount -- setsid sh "$machine/user-data" >"$machine/log" 2>&1 &
	jq -n --arg name "$name" '{provider_id: ("id-" + $name), name: $name, status: "running"}'
}

delete() {
	machine=$state/machines/$1 home=$dir/$1
	if [ -s "$machine/pid" ]; then
		pid=$(cat "$machine/pid")
		[ ! -d "$home" ] || flock "$home" rm -f "$home/start"
		until [ ! -d "$home/data" ] || { on "$pid" "$home/hostler" down --data-dir "$home/data" --grace 0s && flock -w 2 "$home/running" true; }; do sleep 0.1; done
		on "$switch" ip link delete "$(cat "$machine/link")"
		kill "$pid"
	fi
	rm -rf "$machine" "$home"
}

case $GARM_COMMAND in
CreateInstance) create ;;
# Like AWS's, it does nothing for a name, and says that all is well.
DeleteInstance) case $GARM_INSTANCE_ID in id-*) delete "${GARM_INSTANCE_ID#id-}" ;; esac ;;
ListInstances) ls "$state/machines" | jq -Rn '[inputs | {provider_id: ("id-" + .), name: ., status: "running"}]' ;;
RemoveAllInstances) for name in $(ls "$state/machines"); do delete "$name"; done ;;
*) exit 1 ;;
esac
