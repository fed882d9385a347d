#!/bin/sh
# Registers and runs a GitHub Actions runner without systemd or sudo, and so in a container.
# It is a template: Hostler's GARM provider fills in what stands in double braces.
set -eu
token={{ quote .CallbackToken }}
metadata={{ quote .MetadataURL }}
callback={{ quote .CallbackURL }}

ask() { curl --silent --show-error --fail --retry 5 --header "Authorization: Bearer $token" "$@"; }
tell() { ask --data "$1" "${callback%/status}/status" >/dev/null || true; }
trap '[ $? = 0 ] || tell "{\"status\": \"failed\", \"message\": \"the install script has failed\"}"' EXIT

# An image, or a pool's prepare, that has the runner there already spares each job the download.
mkdir -p "$HOME/actions-runner"
cd "$HOME/actions-runner"
if [ ! -x run.sh ]; then
	tell '{"status": "installing", "message": "downloading the runner"}'
	curl --silent --show-error --fail --retry 5 --location --output runner.tar.gz \
		{{ with .TempDownloadToken }}--header {{ quote (print "Authorization: Bearer " .) }} {{ end }}{{ quote .DownloadURL }}
	{{ with .Checksum }}echo {{ quote (print . "  runner.tar.gz") }} | sha256sum -c{{ end }}
	tar -xzf runner.tar.gz
fi

{{ if .UseJITConfig -}}
for file in runner credentials credentials_rsaparams; do
	ask --output ".$file" "$metadata/credentials/$file"
done
{{- else -}}
./config.sh --unattended --ephemeral --no-default-labels --token "$(ask "$metadata/runner-registration-token/")" \
	--url {{ quote .RepoURL }} --name {{ quote .RunnerName }} --labels {{ quote .RunnerLabels }}{{ with .GitHubRunnerGroup }} --runnergroup {{ quote . }}{{ end }}
{{- end }}

id=$(sed -n 's/.*"[aA]gentId": *"*\([0-9][0-9]*\).*/\1/p' .runner)
tell "{\"status\": \"idle\", \"message\": \"the runner is starting\", \"agent_id\": ${id:-null}}"
exec ./run.sh
