# From the repository's root: docker build -f deploy/Dockerfile -t moorage:VERSION .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin moorage
# The image holds the program, the libraries that it links, and the public authorities, which a
# failover webhook's certificate may come from.
RUN install -D target/release/moorage /image/usr/bin/moorage \
 && ldd /image/usr/bin/moorage | grep -o '/[^ ]*' | xargs cp --parents --dereference -t /image \
 && cp --parents /etc/ssl/certs/ca-certificates.crt /image \
 && install -D -m 644 LICENSE /image/usr/share/doc/moorage/LICENSE

FROM scratch
LABEL org.opencontainers.image.title="Moorage" \
      org.opencontainers.image.description="Storage control for Kubernetes" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /image /
USER 65532:65532
EXPOSE 7470 7480
ENTRYPOINT ["/usr/bin/moorage"]
