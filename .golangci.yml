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
      # Each top-level folder is a layer, and imports only those after it:
      # cmd → server → transactions → consumergroup → cluster → replication → partitions → internal.
      rules:
        server:
          files: ["${config-path}/server/**", "!$test"]
          deny:
            - {pkg: github.com/arusmq/arus/cmd, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/clients, desc: imports run down the layers}
        transactions:
          files: ["${config-path}/transactions/**", "!$test"]
          deny:
            - {pkg: github.com/arusmq/arus/cmd, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/server, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/clients, desc: imports run down the layers}
        consumergroup:
          files: ["${config-path}/consumergroup/**", "!$test"]
          deny:
            - {pkg: github.com/arusmq/arus/cmd, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/server, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/transactions, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/clients, desc: imports run down the layers}
        cluster:
          files: ["${config-path}/cluster/**", "!$test"]
          deny:
            - {pkg: github.com/arusmq/arus/cmd, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/server, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/transactions, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/consumergroup, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/clients, desc: imports run down the layers}
        replication:
          files: ["${config-path}/replication/**", "!$test"]
          deny:
            - {pkg: github.com/arusmq/arus/cmd, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/server, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/transactions, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/consumergroup, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/cluster, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/clients, desc: imports run down the layers}
        partitions:
          list-mode: lax
          files: ["${config-path}/partitions/**", "!$test"]
          allow:
            - github.com/arusmq/arus/partitions
            - github.com/arusmq/arus/internal/batch
            - github.com/arusmq/arus/internal/vfs
          deny:
            - {pkg: github.com/arusmq/arus, desc: the log knows only the format and the file system}
            - {pkg: net, desc: the log has no network}
        internal:
          # testbroker starts whole brokers, and only tests import it.
          files: ["${config-path}/internal/**", "!${config-path}/internal/testsupport/testbroker/**", "!$test"]
          deny:
            - {pkg: github.com/arusmq/arus/cmd, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/server, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/transactions, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/consumergroup, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/cluster, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/replication, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/partitions, desc: imports run down the layers}
            - {pkg: github.com/arusmq/arus/clients, desc: imports run down the layers}
        raft:
          files: ["!${config-path}/replication/**"]
          deny:
            - {pkg: go.etcd.io/raft, desc: only replication runs Raft}
        batch:
          list-mode: lax
          files: ["${config-path}/internal/batch/**", "!$test"]
          allow: [github.com/arusmq/arus/internal/errs, github.com/arusmq/arus/internal/names]
          deny:
            - {pkg: github.com/arusmq/arus, desc: the format depends on nothing but the error catalogue and the names of headers}
        state-machine:
          files: ["${config-path}/consumergroup/*.go", "${config-path}/consumergroup/internal/**", "${config-path}/transactions/*.go", "!$test"]
          deny:
            - {pkg: github.com/arusmq/arus/cluster, desc: the state machine does no I/O}
            - {pkg: github.com/arusmq/arus/replication, desc: the state machine does no I/O}
            - {pkg: github.com/arusmq/arus/partitions, desc: the state machine does no I/O}
        client:
          files: ["${config-path}/clients/go/*.go", "!$test"]
          deny:
            - {pkg: github.com/cockroachdb/pebble, desc: the client stays light}
            - {pkg: github.com/arusmq/arus/internal/vfs, desc: the client stays light}
            - {pkg: github.com/arusmq/arus/cmd, desc: the client stays light}
            - {pkg: github.com/arusmq/arus/server, desc: the client stays light}
            - {pkg: github.com/arusmq/arus/transactions, desc: the client stays light}
            - {pkg: github.com/arusmq/arus/consumergroup, desc: the client stays light}
            - {pkg: github.com/arusmq/arus/cluster, desc: the client stays light}
            - {pkg: github.com/arusmq/arus/replication, desc: the client stays light}
            - {pkg: github.com/arusmq/arus/partitions, desc: the client stays light}
  exclusions:
    generated: strict
    presets:
      - std-error-handling
    rules:
      # A test reads better when it names the topic or group, even if it is always the same one.
      - {path: _test\.go, linters: [unparam], text: always receives}
      # A deferred Abort is meant to be ignored, as a deferred Close is.
      - {linters: [errcheck], source: "defer tx\\.Abort"}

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
