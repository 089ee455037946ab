#!/usr/bin/env bash
# Boots examples/hello.yaml on a standalone, and leaves both running to be played with.
set -euo pipefail
cd "$(dirname "$0")/.."

# The demo must never land on a cluster that the user's kubeconfig names.
had_kubeconfig=${KUBECONFIG:+yes}
unset KUBECONFIG
data=${DROVER_DATA_DIR:-${XDG_DATA_HOME:-$HOME/.local/share}/drover}
export DROVER_DATA_DIR=$data

step() {
	printf '\n==> %s\n$ bin/drover %s\n' "$1" "${*:2}"
	bin/drover "${@:2}"
}

if bin/drover list >/dev/null 2>&1; then
	echo "==> The control plane in $data is up already"
else
	step "Starting the control plane" up --detach --restrict-network
fi
step "Creating a VM" apply -f examples/hello.yaml --wait
step "Running a command in it" exec hello -- cat /root/greeting
step "Listing VMs" list

echo
echo "Things to try next:"
[ -z "$had_kubeconfig" ] || echo "  unset KUBECONFIG                      # or drover talks to that cluster"
cat <<END
  bin/drover exec hello -- uname -a
  bin/drover console hello              # a shell; Ctrl-] leaves it
  bin/drover launch second
  kubectl --kubeconfig $(printf %q "$data/kubeconfig") get drover

Guests of the demo have no way out of their network; for one, start Drover yourself with: bin/drover up --detach

To clean up:
  bin/drover delete hello && bin/drover down
END
