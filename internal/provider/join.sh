export HOME=/root PATH="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
umask 022
mkdir -p "$home"
cd "$home"
[ -z "$prepare" ] || sh -ec "$prepare"
# A deletion comes before all that follows, which then fails, or after it. The lock is on the directory, since a file would go before the rest.
exec 9<.
flock 9
(
	umask 077
	printf %s "$token" >token
	printf 'Authorization: Bearer %s' "$secret" >header
	[ -z "$keys" ] || { mkdir -p "$HOME/.ssh"; printf '\n%s' "$keys" >>"$HOME/.ssh/authorized_keys"; }
)
printf %s "$authority" >ca.pem
for pause in 0 1 2 4 8 16 32 64; do
	[ -e hostler ] || sleep $pause
	for server in $servers; do
		[ -e hostler ] || ! curl -fsS --noproxy '*' --connect-timeout 5 --speed-limit 1000 --cacert ca.pem --connect-to "::$server" -H @header -o part https://hostler/v1/join/binary || mv part hostler
	done
done
rm header ca.pem
chmod 755 hostler
if ! ./hostler version >/dev/null 2>&1; then
	own=$(command -v hostler) || { echo "the servers' binary does not run on $(uname -m); have hostler installed, by the image or by prepare" >&2; exit 1; }
	ln -sf "$own" hostler
fi
printf '#!/bin/sh\n%s\n' "$start" >start
if [ -d /run/systemd/system ]; then
	# As in the packages, this one stops the workloads in good order when the machine shuts down.
	cat >"/etc/systemd/system/$name-workloads.service" <<UNIT
[Unit]
After=network-online.target local-fs.target remote-fs.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop=$home/hostler down --data-dir $home/data
TimeoutStopSec=10min
UNIT
	cat >"/etc/systemd/system/$name.service" <<UNIT
[Unit]
Description=Hostler
Wants=network-online.target
Requires=$name-workloads.service
After=network-online.target $name-workloads.service
StartLimitIntervalSec=0
[Service]
Environment=HOME=/root
ExecStart=/bin/sh $home/start
KillMode=process
Restart=on-failure
RestartSec=2
LimitNOFILE=1048576
TasksMax=infinity
[Install]
WantedBy=multi-user.target
UNIT
	systemctl daemon-reload
	systemctl --quiet enable --now "$name.service"
else
	# The lock lets whoever deletes the machine wait for the loop's end.
	setsid flock -o running sh -c 'while [ -e start ] && ! sh start; do sleep 1; done' >>log 2>&1 9>&- &
fi
