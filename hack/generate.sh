#!/usr/bin/env bash
# Rewrites the generated code and CRDs. Run it through `make generate`, which builds the tools.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$PWD/bin/tools:$PATH"

controller-gen object paths=./api/...
controller-gen crd:generateEmbeddedObjectMeta=true paths=./api/... output:crd:dir=internal/crds

# The stock pattern for a quantity admits exponents such as 1e1.5, which no Go client can decode, and 1e999999999,
# which takes minutes to compare. One such object would stop the controllers from listing any of its kind.
sed -i -E '/pattern: .*\[KMGTPE\]i/s/\(\[eE\].*$/([eE](\\+|-)?[0-9]{1,2}))?$/' internal/crds/*.yaml

# The baseline follows each change that breaks nothing.
(cd proto && buf lint && buf breaking --against baseline.binpb && buf generate && buf build --exclude-source-info -o baseline.binpb)

go test -vet=off -count=1 ./test/fields -update
go test -vet=off -count=1 -tags long ./test/console -run TestTheCommandReference -update
