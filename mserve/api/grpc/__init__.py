"""The gRPC services. Only `api` may be imported without the `grpc` extra."""
