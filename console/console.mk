# The web console. It has no packages of its own: it is built from the browser client's source, with that client's tools.

.PHONY: generate-console check-console test-console lint-console

# Builds the console into the folder $(1). The lock file pins esbuild, so the bytes are the same everywhere.
bundle-console = $(WEB_TOOLS)/esbuild console/src/main.ts console/src/style.css --outdir=$(1) \
	--bundle --minify --format=esm --target=es2022 --log-level=warning && \
	cp console/src/index.html console/src/icon.svg $(1)

generate-console: $(WEB_INSTALLED)
	$(call bundle-console,console/static)

check-console: $(WEB_INSTALLED)
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(call bundle-console,"$$fresh") && diff -rq "$$fresh" console/static || \
	{ echo "the console's bundle is stale: run make generate-console" >&2; exit 1; }

test-console: build $(WEB)/dist/index.js
	node --test --test-concurrency=2 console/test/*.test.mjs

lint-console: $(WEB_INSTALLED)
	$(WEB_TOOLS)/tsc --project console
	$(WEB_TOOLS)/eslint --config $(WEB)/eslint.config.js --max-warnings 0 console/src console/test
