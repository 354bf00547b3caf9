# docker build -t localhost/millrace:dev .             the broker, sidecar, client and operator
# docker build -t localhost/shop:dev --target shop .   the example application

FROM docker.io/library/rust:1.95-bookworm AS toolchain
# The bundled RocksDB is C++, and its bindings are generated with libclang.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libclang-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src

# The build's Debian release, so that glibc matches. Its shell serves `kubectl exec`.
FROM docker.io/library/debian:bookworm-slim AS runtime
# A number, because the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532

FROM toolchain AS build-shop
COPY . .
RUN --mount=type=cache,id=millrace-registry,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=millrace-target,target=/src/target,sharing=locked \
    cargo build --release --locked -p shop \
    && install -D -t /out target/release/shop

FROM runtime AS shop
COPY --from=build-shop /out/ /usr/local/bin/
ENTRYPOINT ["shop"]
CMD ["worker"]

FROM toolchain AS build-millrace
COPY . .
# The caches keep RocksDB from being compiled for every change. They are no part of the layer, so
# the binaries are copied out in the same step.
RUN --mount=type=cache,id=millrace-registry,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=millrace-target,target=/src/target,sharing=locked \
    scripts/build-standalone /out

# Last, and so the default target.
FROM runtime AS millrace
# For object stores, and for a collector of spans behind TLS.
COPY --from=toolchain /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build-millrace /out/ /usr/local/bin/
EXPOSE 7070
ENTRYPOINT ["millrace"]
CMD ["--help"]
