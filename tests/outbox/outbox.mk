# The part of the root Makefile for the outbox relay. That is a module of its own, so that only it needs a database's driver.

.PHONY: test-outbox lint-outbox bin/outbox

OUTBOX := examples/go/outbox
OUTBOX_TESTS := ./tests/outbox

interop: test-outbox

test-outbox: postgresql bin/outbox
	$(GO_TEST) -count=1 $(OUTBOX_TESTS)

bin/outbox:
	go -C $(OUTBOX) build -o $(CURDIR)/$@ .

lint-outbox: bin/golangci-lint
	cd $(OUTBOX) && $(CURDIR)/bin/golangci-lint run && go mod tidy -diff
