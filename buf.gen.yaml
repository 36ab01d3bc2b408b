version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=github.com/arusmq/arus
  - local: [go, tool, protoc-gen-connect-go]
    out: .
    opt: module=github.com/arusmq/arus
