version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    depguard:
      # Imports run one way: cli → server → cluster → partitions → batch.
      rules:
        raft-stays-in-cluster:
          files: ["!**/internal/cluster/**"]
          deny:
            - {pkg: go.etcd.io/raft, desc: only internal/cluster runs Raft}
        batch:
          list-mode: lax
          files: ["**/internal/batch/**", "!$test"]
          allow: [github.com/arusmq/arus/internal/errs]
          deny:
            - {pkg: github.com/arusmq/arus, desc: the format depends on nothing but the error catalogue}
        partitions:
          list-mode: lax
          files: ["**/partitions/**", "!$test"]
          allow:
            - github.com/arusmq/arus/partitions
            - github.com/arusmq/arus/internal/batch
            - github.com/arusmq/arus/internal/vfs
          deny:
            - {pkg: github.com/arusmq/arus, desc: the log knows only the format and the file system}
            - {pkg: net, desc: the log has no network}
        consumergroup:
          files: ["**/consumergroup/**", "!$test"]
          deny:
            - {pkg: github.com/arusmq/arus/internal/cluster, desc: groups are a pure state machine}
            - {pkg: github.com/arusmq/arus/partitions, desc: groups read no log}
            - {pkg: github.com/arusmq/arus/server, desc: imports run one way}
        cluster:
          files: ["**/internal/cluster/**", "!$test"]
          deny:
            - {pkg: github.com/arusmq/arus/consumergroup, desc: the server wires the two together}
            - {pkg: github.com/arusmq/arus/server, desc: imports run one way}
        server:
          files: ["**/server/**", "!$test"]
          deny:
            - {pkg: github.com/arusmq/arus/clients, desc: imports run one way}
            - {pkg: github.com/arusmq/arus/internal/cli, desc: imports run one way}
        client:
          files: ["**/clients/go/**", "!**/clients/go/arustest/**", "!$test"]
          deny:
            - {pkg: github.com/cockroachdb/pebble, desc: the client stays light}
            - {pkg: github.com/arusmq/arus/consumergroup, desc: the client stays light}
            - {pkg: github.com/arusmq/arus/internal/cluster, desc: the client stays light}
            - {pkg: github.com/arusmq/arus/internal/vfs, desc: the client stays light}
            - {pkg: github.com/arusmq/arus/partitions, desc: the client stays light}
            - {pkg: github.com/arusmq/arus/server, desc: the client stays light}
  exclusions:
    generated: strict
    presets:
      - std-error-handling
    rules:
      # A test reads better when it names the topic or group, even if it is always the same one.
      - {path: _test\.go, linters: [unparam], text: always receives}

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/arusmq/arus]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
