# The browser client. Needs Node 20 or later, and Chromium for the tests and the driver.

.PHONY: driver-web test-web lint-web generate-web

WEB := clients/web
WEB_TOOLS := $(WEB)/node_modules/.bin
WEB_INSTALLED := $(WEB)/node_modules/.installed

driver-web: bin/driver-web $(WEB)/dist/index.js

test-web: build $(WEB)/dist/index.js
	node --test --test-concurrency=1 $(WEB)/test/*.test.js

lint-web: bin/buf $(WEB_INSTALLED)
	$(WEB_TOOLS)/tsc --project $(WEB) --noEmit
	$(WEB_TOOLS)/eslint --config $(WEB)/eslint.config.js --max-warnings 0 $(WEB) tests/drivers/web tests/kafka/clients/node examples/web
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && \
	bin/buf generate --template $(WEB)/buf.gen.yaml --output "$$fresh" && diff -r "$$fresh/$(WEB)/src/gen" $(WEB)/src/gen || \
	{ echo "generated code is stale: run make generate-web" >&2; exit 1; }

generate-web: bin/buf $(WEB_INSTALLED)
	bin/buf generate --template $(WEB)/buf.gen.yaml

$(WEB_INSTALLED): $(WEB)/package.json $(WEB)/package-lock.json
	cd $(WEB) && npm ci --ignore-scripts --no-audit --no-fund
	@touch $@

$(WEB)/dist/index.js: $(WEB_INSTALLED) $(WEB)/tsconfig.json $(wildcard $(WEB)/src/*.ts $(WEB)/src/gen/arus/v1/*.ts)
	rm -rf $(WEB)/dist
	$(WEB_TOOLS)/tsc --project $(WEB)

bin/driver-web: $(WEB)/web.mk
	@mkdir -p bin
	printf '%s\n' '#!/bin/sh' 'exec node "$$(dirname "$$0")/../tests/drivers/web/main.mjs"' > $@
	chmod +x $@
