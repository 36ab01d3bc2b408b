# Needs Go. The tests also need the programs in tools/install-packages, which installs
# them where there is apt. Everything else is pinned, and is fetched on first use.

.PHONY: build test test-race test-server test-binary test-long test-faults test-jvm lint lint-proto lint-go driver-go generate check-generated bench-own fuzz system-packages

# As released. Only the race detector needs cgo, and each further setting compiles every dependency again.
export CGO_ENABLED := 0
# Tests that need more than Go run, and fail if it is missing. A plain `go test` skips them.
export TEST_WITH_TOOLS := 1
# `make lint` runs go vet.
GO_TEST := go test -vet=off
# By default the race detector sleeps for a second at exit, and maps its shadow memory afresh for each large
# allocation, which costs page faults.
RACE := CGO_ENABLED=1 GORACE='atexit_sleep_ms=0 clear_shadow_mmap_threshold=1073741824' $(GO_TEST) -race

build:
	go build -o bin/arus ./cmd/arus

.PHONY: dist lint-deploy
dist:
	tools/dist

include clients/java/java.mk clients/web/web.mk console/console.mk bench/bench.mk tests/kafka/kafka.mk tests/outbox/outbox.mk

# What several parts need is built first. Three parts then run together, because each spends much of its time waiting.
test: system-packages build driver-go driver-java driver-web
	$(MAKE) -j3 test-jvm test-race test-binary test-console test-web test-server
	$(MAKE) test-faults test-bench

# These packages run the broker as the built binary. The rest have all that they test in their own process.
BINARY_TESTS := ./tests ./deploy ./internal/testsupport/testbroker
FAULT_TESTS := ./tests/chaos ./tests/overload
# It measures the memory of its process, so it runs alone.
MEMORY_TEST := TestNoNumberOfProducers
# It only reads text, on one goroutine.
MANUAL_TESTS := ./tests/manual
tested-packages = $(patsubst github.com/arusmq/arus/%,./%,$(shell go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...))

# The longest packages go first, so that none runs alone at the end.
LONGEST_TESTS := ./clients/go/integration ./partitions
# The race detector makes this test slow, so test-long runs it.
KILLED_WORKER_TEST := TestAWorkerThatIsKilledThreeTimesRepeatsNothing
test-race:
	$(RACE) -timeout 15m -skip $(KILLED_WORKER_TEST) $(LONGEST_TESTS) $(filter-out ./server $(LONGEST_TESTS) $(BINARY_TESTS) $(FAULT_TESTS) $(MANUAL_TESTS) $(KAFKA_TESTS) $(OUTBOX_TESTS),$(tested-packages))

# The race detector makes this target and the next several times as slow, so test-long runs them with it.
test-server:
	$(GO_TEST) -parallel 4 -timeout 15m ./server -skip $(MEMORY_TEST)

test-binary: build driver-go driver-java driver-web
	$(GO_TEST) -p 1 -parallel 4 -timeout 15m $(BINARY_TESTS) $(MANUAL_TESTS)

# One after the other, because two runs of Maven must not download into its repository at once.
test-jvm:
	$(MAKE) test-java
	$(MAKE) test-kafka

# The race detector would starve the fault tests of processor time, and distort the memory that the overload tests measure.
test-faults:
	$(GO_TEST) -p 1 $(FAULT_TESTS)
	$(GO_TEST) ./server -run $(MEMORY_TEST)

# What `make test` runs without the race detector, but that can run with it. The binary gets the detector too.
test-long: system-packages driver-java driver-web
	$(RACE) -timeout 30m ./server $(BINARY_TESTS) $(MANUAL_TESTS)
	$(RACE) ./clients/go/integration -run $(KILLED_WORKER_TEST)

driver-go:
	go build -o bin/$@ ./tests/drivers/go

lint: system-packages lint-deploy lint-proto lint-breaking lint-go lint-bench lint-kafka lint-outbox lint-java lint-web lint-console

lint-proto: bin/buf
	bin/buf lint
	bin/buf format --diff --exit-code

lint-go: bin/golangci-lint
	go vet ./...
	bin/golangci-lint run
	go mod tidy -diff
	for os in darwin windows; do GOOS=$$os go build -gcflags='all=-N -l -dwarf=false' ./... || exit; done

# Each module of buf.yaml is held to its image as of the last release.
PROTO_MODULES := proto internal/stored replication/peerpb
baseline-of = tests/testdata/protos/$$(basename $(1)).binpb

.PHONY: lint-breaking proto-baseline
lint-breaking: bin/buf
	for m in $(PROTO_MODULES); do bin/buf breaking $$m --exclude-imports --against $(call baseline-of,$$m) || exit; done

# Run at a release. It checks first, so that a break cannot become the baseline.
proto-baseline: lint-breaking
	for m in $(PROTO_MODULES); do bin/buf build $$m --exclude-source-info --output $(call baseline-of,$$m) || exit; done

lint-deploy: bin/deploylint
	bin/deploylint Dockerfile deploy/kubernetes.yaml
	tools/lint-unit deploy/arus.service

generate: bin/buf generate-web
	bin/buf generate
	$(MAKE) generate-console generate-docs

# Writes the references of the API and of the command line into the folder $(1).
write-references = bin/buf build proto --as-file-descriptor-set --exclude-imports --output - | \
	go run ./tools/apidoc $(1)/api.md && go run ./cmd/arus/internal/clidoc $(1)/cli.md

.PHONY: generate-docs check-docs
generate-docs: bin/buf
	$(call write-references,docs/reference)

check-docs: bin/buf
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(call write-references,"$$fresh") && \
	diff "$$fresh/api.md" docs/reference/api.md && diff "$$fresh/cli.md" docs/reference/cli.md || \
	{ echo "the generated references are stale: run make generate" >&2; exit 1; }

check-generated: bin/buf check-console check-docs
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && bin/buf generate --output "$$fresh" && \
	diff -r "$$fresh/gen" gen && diff "$$fresh/internal/stored/stored.pb.go" internal/stored/stored.pb.go && \
	diff -r -x '*.proto' "$$fresh/replication/peerpb" replication/peerpb || \
	{ echo "generated code is stale: run make generate" >&2; exit 1; }

# Arus alone, for docs/reference/performance.md.
bench-own: bin/java-program
	go test -run '^$$' -bench 'Produce|Consume|Disk' -benchtime 20000000x -count 3 ./tests/load
	go test -run '^$$' -bench Heap -benchtime 1x ./tests/load
	go test -run '^$$' -bench QueueWorkers -benchtime 1000x -count 3 ./tests/load
	go test -run '^$$' -bench QueueAcks -benchtime 2000000x -count 3 ./tests/load
	go test -run '^$$' -bench StuckKey -benchtime 2000000x -count 3 ./tests/load
	go test -run '^$$' -bench Expiry -benchtime 1000000x -count 3 ./tests/load
	go test -run '^$$' -bench DeadLetters -benchtime 500000x -count 3 ./tests/load
	go test -run '^$$' -bench Growth -benchtime 20x -count 3 ./tests/load
	go test -run '^$$' -bench QueueMemory -benchtime 1x -timeout 30m ./tests/load
	go test -run '^$$' -bench CompactionMemory -benchtime 1x -timeout 30m ./tests/load
	go test -run '^$$' -bench ScheduledMemory -benchtime 1x -timeout 30m ./tests/load
	go test -run '^$$' -bench ScheduledLateness -benchtime 600000x -count 3 ./tests/load
	go test -run '^$$' -bench FilteredScan -benchtime 20000000x -count 3 ./tests/load
	go test -run '^$$' -bench GroupList -benchtime 2000x -count 3 ./tests/load
	go test -run '^$$' -bench Metrics -benchtime 55x ./tests/load
	go test -run '^$$' -bench Java -benchtime 1x -count 3 ./tests/load
	go test -run '^$$' -bench Idle -benchtime 1x -timeout 30m ./tests/load
	go test -run '^$$' -bench ClusterKill -benchtime 20x -timeout 30m ./tests
	go test -run '^$$' -bench ClusterRoll -benchtime 10x -timeout 30m ./tests

# How the broker's processor time and memory grow with ten times the work.
.PHONY: overload
overload:
	go test -run '^$$' -bench Scale -benchtime 1x -timeout 30m ./tests/overload

# The long fault tests. tests/chaos/README.md describes them.
SEED ?= $(shell date +%s)
CHAOS := go test -count=1 -timeout 3h -parallel 3 ./tests/chaos -v -seed $(SEED)
.PHONY: chaos chaos-planted chaos-each chaos-mixed chaos-power chaos-race
chaos: chaos-planted chaos-each chaos-mixed chaos-power chaos-race
chaos-planted:
	$(CHAOS) -run Planted -plant
chaos-each:
	$(CHAOS) -run TestChaos -faults each -duration 10s -setups binary-1,binary-3,simulated-1,simulated-4
chaos-mixed:
	$(CHAOS) -run TestChaos -seeds 6 -duration 100s -setups binary-1,binary-3,binary-4,simulated-1,simulated-3,simulated-4
chaos-power:
	$(CHAOS) -run TestChaos -faults power-cut -seeds 16 -rounds 21 -setups simulated-1,simulated-3,simulated-4
chaos-race:
	$(RACE) -count=1 -timeout 1h -parallel 1 ./tests/chaos -v -seed $(SEED) -run TestChaos -duration 100s -setups simulated-1,simulated-3,simulated-4

# Runs every fuzz target for FUZZTIME. `make test` runs only their seeds.
FUZZTIME ?= 30s
fuzz:
	@grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) "$$(dirname "$$file")" || exit; \
	done

system-packages:
	@tools/install-packages

# Buf's own build of it, which spares minutes of compiling.
bin/buf: $(WEB_INSTALLED)
	@mkdir -p bin
	ln -sf ../$(WEB_TOOLS)/buf $@
	@touch $@

bin/deploylint: $(wildcard tools/deploylint/*)
	go -C tools/deploylint build -o ../../$@ .

bin/golangci-lint: tools/lint/go.mod
	go -C tools/lint build -o ../../$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint
