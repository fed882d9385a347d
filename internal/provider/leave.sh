[ -d "$home" ] || exit 0
cd "$home"
exec 9<.
flock 9
if [ -e "/etc/systemd/system/$name.service" ]; then
	systemctl --quiet disable --now "$name.service"
	systemctl stop "$name-workloads.service" || true # what it leaves is stopped below
	rm "/etc/systemd/system/$name.service"
fi
if [ -e "/etc/systemd/system/$name-workloads.service" ]; then
	rm "/etc/systemd/system/$name-workloads.service"
	systemctl daemon-reload
fi
keys=/root/.ssh/authorized_keys
! grep -qs " $name\$" $keys || sed -i --follow-symlinks "/ $name\$/d" $keys
rm -f start token
down() { [ ! -d data ] || ./hostler down --data-dir "$home/data" >&2; }
down
# `hostler up` may have been just about to start.
until flock -w 2 running true; do down; done
cd /
rm -rf --one-file-system "$home"
