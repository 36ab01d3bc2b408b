# The part of the root Makefile that runs Kafka's clients and tools against Arus. tests/kafka/README.md describes the tests.

.PHONY: test-kafka interop lint-kafka kcat postgresql

KAFKA_TESTS := ./tests/kafka ./tests/kafka/differential
KAFKA_CLIENTS := tests/kafka/clients

# The quick part, for `make test`.
test-kafka: build bin/kafka/franz-go.test bin/kafka/examples/kafka-clients
	$(GO_TEST) ./tests/kafka -run '^(TestStockJavaClient|TestFranzGoSample)$$'

# INTEROP takes flags of go test, such as INTEROP='-v -run Differential'.
interop: system-packages build kcat postgresql \
		$(addprefix bin/kafka/,franz-go.test go-clients python jars connect debezium examples/kafka-clients examples/spring-kafka) \
		$(KAFKA_CLIENTS)/node/node_modules/.installed
	$(GO_TEST) -count=1 -p 1 -parallel 4 -timeout 30m $(KAFKA_TESTS) $(INTEROP)

lint-kafka: bin/golangci-lint
	cd $(KAFKA_CLIENTS)/go && $(CURDIR)/bin/golangci-lint run && go mod tidy -diff

kcat:
	@tools/install-packages kcat:kcat

# Debian keeps the server's programs out of PATH.
postgresql:
	@tools/install-packages $(firstword $(wildcard /usr/lib/postgresql/*/bin/initdb) initdb):postgresql

# franz-go's own tests, from the version of the module that go.mod names.
bin/kafka/franz-go.test: go.mod
	$(GO_TEST) -c -o $@ github.com/twmb/franz-go/pkg/kgo
	@touch $@

bin/kafka/go-clients: $(wildcard $(KAFKA_CLIENTS)/go/*)
	go -C $(KAFKA_CLIENTS)/go build -o $(CURDIR)/$@ .
	@touch $@

bin/kafka/python: $(KAFKA_CLIENTS)/python/requirements.txt
	@tools/install-packages pip3:python3-pip
	rm -rf $@
	pip3 install --quiet --only-binary :all: --target $@ --requirement $<

$(KAFKA_CLIENTS)/node/node_modules/.installed: $(KAFKA_CLIENTS)/node/package.json $(KAFKA_CLIENTS)/node/package-lock.json
	cd $(KAFKA_CLIENTS)/node && npm ci --ignore-scripts --no-audit --no-fund
	@touch $@

# Folders of jars: Kafka's broker and its tools, Connect with MirrorMaker, and Debezium.
bin/kafka/jars: tests/kafka/jars/pom.xml
bin/kafka/connect: tests/kafka/jars/connect/pom.xml
bin/kafka/debezium: tests/kafka/jars/debezium/pom.xml
bin/kafka/jars bin/kafka/connect bin/kafka/debezium:
	rm -rf $@ $@.part
	$(MVN) --quiet -f $< dependency:copy-dependencies -DoutputDirectory=$(CURDIR)/$@.part
	mv $@.part $@

# Each file has the class path of an example.
bin/kafka/examples/kafka-clients: $(shell find examples/java/kafka-clients/pom.xml examples/java/kafka-clients/src -type f)
bin/kafka/examples/spring-kafka: $(shell find examples/java/spring-kafka/pom.xml examples/java/spring-kafka/src -type f)
bin/kafka/examples/kafka-clients bin/kafka/examples/spring-kafka:
	$(MVN) --quiet -f examples/java/$(@F) compile dependency:build-classpath -Dmdep.outputFile=target/classpath
	@mkdir -p $(@D)
	@target=$(CURDIR)/examples/java/$(@F)/target && printf '%s' "$$target/classes:$$(cat "$$target/classpath")" >$@
