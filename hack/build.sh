#!/usr/bin/env bash
# Runs the `go build` command given, and shows how far it is when there is much to compile.
set -euo pipefail

target=${*: -1}
# Go names each module on standard error as it downloads it.
stale=$(go list -deps -f '{{if .Stale}}{{.ImportPath}}{{end}}' "$target" | wc -l)
if [ "$stale" -lt 200 ]; then exec "$@"; fi

echo "==> Compiling $stale packages. The first build includes Kubernetes and takes up to 12 minutes on two cores;"
echo "    later ones take seconds."
GOFLAGS="$(go env GOFLAGS) -v" "$@" 2>&1 | {
	started=0 shown=0
	while IFS= read -r line; do
		# A line that is not an import path is the compiler speaking.
		if [[ $line == *[[:space:]]* ]]; then
			echo "$line" >&2
		elif (((++started * 100 / stale) >= shown + 5)); then
			shown=$((started * 100 / stale))
			printf '    %3d%%  %dm%02ds\n' "$shown" $((SECONDS / 60)) $((SECONDS % 60))
		fi
	done
}
echo "==> Built in $((SECONDS / 60))m$((SECONDS % 60))s"
