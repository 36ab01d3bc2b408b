# The comparison's part of the root Makefile. It needs Linux, and micromamba for RabbitMQ.

.PHONY: bench test-bench lint-bench

# BENCH takes its flags, such as BENCH='-only latency -runs 3'.
bench: build bin/nats-server bin/rabbitmq bench/java/target/dependency
	go -C bench build -o ../bin/bench .
	bin/bench $(BENCH)

bin/nats-server: bench/go.mod
	go -C bench build -o ../$@ github.com/nats-io/nats-server/v2

bin/rabbitmq:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge rabbitmq-server=4.2.5

bench/java/target/dependency: bin/java-program bench/java/pom.xml $(wildcard bench/java/src/main/java/io/arusmq/bench/*)
	rm -rf bench/java/target
	$(MVN) --quiet -f bench/java compile dependency:copy-dependencies

test-bench:
	go -C bench test ./...

lint-bench: bin/golangci-lint
	cd bench && ../bin/golangci-lint run && go mod tidy -diff
