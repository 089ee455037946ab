# One set of build flags serves everything: each other set is another cold build of Kubernetes.
export CGO_ENABLED := 0
GO_BUILD := go build -ldflags='-s -w'
GO_TEST := go test -vet=off -count=1
WITH_NPM = @command -v npm >/dev/null || { echo "==> Without npm, drover is built without its web console"; exit 0; };

.PHONY: build dist demo test test-long test-real bench lint generate check-generated screenshot deps test-deps FORCE

build: bin/drover bin/drover-agent

dist: deps build
	@hack/dist.sh dist

demo: deps build
	@hack/demo.sh

# These run in test-long, to keep test within 15 minutes on two cores.
SLOW := TestAStandaloneComesBackFromItsBackup|TestAnEnrolledHostRunsVMs|TestTheExampleDriverConformsAndRunsAVM|TestKill9DuringCreateAndDelete
SLOW := $(SLOW)|TestImagesFromTheCommandLine|TestAnImageIsDownloadedOnceWithItsLogin|TestAnImportedDiskIsCopied|TestAProvidersSettingsReachItsDriver
SLOW := $(SLOW)|TestAnInstanceLeadsToItsGuestsBootLog|TestAPodsFieldsApplyInItsSandbox|TestSecureBootAndATPMKeepTheirState
SLOW := $(SLOW)|TestOnlySecureBootRefusesAnAlteredLoader|TestAMigrationOutlivesACrashAfterEachCall|TestManyVMsAtOnceInTheConsole

# Packages start in this order, so the slowest come first. They wait much, so three share two cores.
test: test-deps
	$(GO_TEST) -timeout 20m -p 3 -skip '$(SLOW)' ./test/e2e ./internal/driver/qemu ./internal/controller ./...

test-long: test-deps
	@hack/deps.sh long
	@hack/debian-guest.sh bin/test/debian.qcow2
	@hack/node-tools.sh bin/test/node
	@test -x bin/test/s3/bin/weed || micromamba create -q -y -p "$(CURDIR)/bin/test/s3" -c conda-forge seaweedfs
	$(GO_TEST) -timeout 30m -run '$(SLOW)' ./test/e2e ./test/console ./internal/driver/qemu ./internal/controller
	$(GO_TEST) -timeout 90m -tags long ./test/long
	$(GO_TEST) -timeout 30m -tags long -run TestLong ./test/cluster
	$(GO_TEST) -timeout 45m -tags long -run 'Kernel|TestLong' ./test/e2e
	$(GO_TEST) -timeout 60m -tags long -run TestLong ./internal/driver/...
	$(GO_TEST) -timeout 150m -v -run TestEveryOperation ./internal/controller -matrix.cases 0 >bin/matrix.log || { grep -v '^=== ' bin/matrix.log; exit 1; }
	@grep '^Crash matrix' bin/matrix.log
	CGO_ENABLED=1 $(GO_TEST) -timeout 40m -tags long -race -v ./test/soak
	CGO_ENABLED=1 $(GO_TEST) -timeout 60m -race ./internal/driver/... ./internal/guest ./internal/hostnet ./internal/image/... ./internal/controller/...

# This alone talks to another computer: the hypervisor of the Provider in the file PROVIDER.
test-real: test-deps
	$(GO_TEST) -timeout 4h -tags real -v ./test/real -provider "$(abspath $(PROVIDER))"

bench: test-deps
	@hack/deps.sh long
	$(GO_TEST) -timeout 180m -tags bench -v ./test/bench

lint: bin/tools/golangci-lint web/node_modules/.package-lock.json
	bin/tools/golangci-lint run
	go vet -tags long,bench,real ./...
	cd web && npm run --silent check

generate: bin/tools/controller-gen
	hack/generate.sh

check-generated: bin/tools/controller-gen
	hack/check-generated.sh

screenshot: test-deps
	mkdir -p bin/pictures
	$(GO_TEST) -run TestTheConsole ./test/console -pictures "$(CURDIR)/bin/pictures"
	cp bin/pictures/vm-light.png docs/console.png

deps:
	@hack/deps.sh

test-deps: deps build bin/test/apiserver bin/test/kubectl
	@hack/deps.sh test
	go run ./test/prepare

# Go knows what is out of date, so these always ask it.
bin/drover: internal/ui/dist/index.html FORCE
	@hack/build.sh $(GO_BUILD) -o $@ ./cmd/drover

web/node_modules/.package-lock.json: web/package-lock.json
	$(WITH_NPM) cd web && npm ci --ignore-scripts --no-audit --no-fund

internal/ui/dist/index.html: web/node_modules/.package-lock.json web/build.mjs $(wildcard web/src/*.* web/src/*/*.*)
	$(WITH_NPM) cd web && node build.mjs

bin/drover-agent: FORCE
	$(GO_BUILD) -o $@ ./cmd/drover-agent

bin/test/apiserver: FORCE
	$(GO_BUILD) -o $@ ./test/apiserver

bin/test/manager: FORCE
	$(GO_BUILD) -o $@ ./test/manager

bin/test/firecracker: FORCE
	$(GO_BUILD) -o $@ ./test/sim/firecracker

bin/test/estate: FORCE
	$(GO_BUILD) -o $@ ./test/sim/estate

bin/test/driver: FORCE
	$(GO_BUILD) -o $@ ./examples/driver

bin/test/sdk: FORCE
	cd test/sdk && $(GO_BUILD) -o "$(CURDIR)/$@" .

bin/test/kubectl: FORCE
	$(GO_BUILD) -o $@ k8s.io/kubernetes/cmd/kubectl

bin/tools/golangci-lint: tools/lint/go.mod
	cd tools/lint && GOBIN="$(CURDIR)/bin/tools" go install tool

bin/tools/controller-gen: tools/gen/go.mod
	cd tools/gen && GOBIN="$(CURDIR)/bin/tools" go install tool
