version: "2"

run:
  build-tags: [long, bench, real]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/drover-vm/drover]

linters:
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - protogetter
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  # `make lint` runs go vet itself.
  disable: [govet]
  settings:
    errcheck:
      # Closing what was only read, and removing scratch, have no failure worth handling. Writers check Close.
      exclude-functions:
        - (*os.File).Close
        - (io.ReadCloser).Close
        - (io/fs.File).Close
        - (*github.com/gofrs/flock.Flock).Close
        - os.Remove
        - os.RemoveAll
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point one way: docs/architecture.md draws it.
    depguard:
      rules:
        kubernetes-is-embedded-once:
          files: ["!**/internal/standalone/**"]
          deny:
            - {pkg: k8s.io/kubernetes, desc: only standalone embeds Kubernetes}
            - {pkg: go.etcd.io, desc: only standalone embeds etcd}
        standalone-is-a-leaf:
          files: ["!**/cmd/**", "!**/test/apiserver/**"]
          deny:
            - {pkg: github.com/drover-vm/drover/internal/standalone, desc: start it as a child process}
        public-packages-stand-alone:
          files: ["**/api/infra/**", "**/api/drover/**", "**/api/deckhouse/**", "**/api/instancetype/**", "**/api/agents*/**", "**/proto/drover/**"]
          deny:
            - {pkg: github.com/drover-vm/drover/internal, desc: public packages import nothing internal}
        drivers-know-no-api:
          files:
            - "**/internal/driver/**"
            - "**/internal/cgroup/**"
            - "**/internal/cloudinit/**"
            - "**/internal/disk/**"
            - "**/internal/firewall/**"
            - "**/internal/guest/**"
            - "**/internal/hostnet/**"
            - "**/internal/image/**"
            - "**/internal/login/**"
          deny:
            - {pkg: github.com/drover-vm/drover/api, desc: drivers take a Machine}
            - {pkg: github.com/drover-vm/drover/internal/controller, desc: drivers know no controller}
            - {pkg: github.com/drover-vm/drover/internal/machine, desc: drivers take a Machine}
            - {pkg: sigs.k8s.io/controller-runtime/pkg/manager, desc: drivers know no controller}
            - {pkg: sigs.k8s.io/controller-runtime/pkg/reconcile, desc: drivers know no controller}
        controllers-know-no-hypervisor:
          files:
            - "**/internal/controller/**"
            - "**/internal/customize/**"
            - "**/internal/gateway/**"
            - "**/internal/hook/**"
            - "**/internal/login/**"
            - "**/internal/machine/**"
            - "!$test"
          list-mode: lax
          allow: [github.com/drover-vm/drover/internal/driver/remote]
          deny:
            - {pkg: github.com/drover-vm/drover/internal/driver/, desc: use the Driver interface}
            - {pkg: github.com/drover-vm/drover/internal/disk, desc: use the Driver interface}
            - {pkg: github.com/drover-vm/drover/internal/hostnet, desc: use the Driver interface}
            - {pkg: github.com/drover-vm/drover/internal/image, desc: use the Driver interface}
        leaves-import-nothing-of-ours:
          files: ["**/internal/{catalog,cgroup,checksum,ipam,pki,tarball,urlguard}/*.go", "!$test"]
          deny:
            - {pkg: github.com/drover-vm/drover, desc: every layer may use it}
        machine-is-pure:
          files: ["**/internal/{fleet,machine,memo,placement,rollout,schedule}/*.go"]
          deny:
            - {pkg: sigs.k8s.io/controller-runtime, desc: machine reads no API server}
            - {pkg: k8s.io/client-go, desc: machine reads no API server}
            - {pkg: os, desc: machine reads no file}
        cli-is-a-client:
          files: ["**/internal/cli/**"]
          deny:
            - {pkg: github.com/drover-vm/drover/internal/controller, desc: the command is a client of the API}
            - {pkg: github.com/drover-vm/drover/internal/driver, desc: the command is a client of the API}
        test-doubles-stay-in-tests:
          files: ["!$test", "!**/test/**", "!**/drivertest/**"]
          deny:
            - {pkg: github.com/drover-vm/drover/internal/driver/memory, desc: it runs no VM}
            - {pkg: github.com/drover-vm/drover/test, desc: it is for tests}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
