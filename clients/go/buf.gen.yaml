version: v2
plugins:
  - local: protoc-gen-go
    out: .
    opt: module=moorage.io/clients/go
  - local: protoc-gen-go-grpc
    out: .
    opt: module=moorage.io/clients/go
