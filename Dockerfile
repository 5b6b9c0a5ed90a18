ARG RUST_IMAGE=rust:1.95-bookworm

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
# Naming the target keeps the static flag away from procedural macros, which cannot be static.
# Cargo trusts file times, so `touch` keeps a cache from another checkout from passing as fresh.
RUN --mount=type=cache,id=claimant-registry,target=/usr/local/cargo/registry \
    --mount=type=cache,id=claimant-target,target=/src/target \
    touch src/lib.rs src/main.rs \
    && RUSTFLAGS="-C target-feature=+crt-static -C strip=symbols" \
       cargo build --profile dist --locked --bin claimant --target host-tuple \
    && cp target/*/dist/claimant /claimant

FROM scratch
LABEL org.opencontainers.image.title="claimant" \
      org.opencontainers.image.description="Gives Kubernetes pods their DRA devices, whoever schedules them" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /claimant /claimant
USER 65532:65532
ENTRYPOINT ["/claimant"]
CMD ["run"]
