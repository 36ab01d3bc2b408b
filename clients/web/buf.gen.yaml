# Paths are relative to the repository's root.
version: v2
clean: true
inputs:
  - directory: proto
plugins:
  - local: clients/web/node_modules/.bin/protoc-gen-es
    out: clients/web/src/gen
    opt: [target=ts, import_extension=js]
