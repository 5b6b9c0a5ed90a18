TARGET := $(or $(CARGO_TARGET_DIR),target)
E2E := $(TARGET)/debug/claimant-e2e

.PHONY: test lint build release demo soak

## Every check. The cluster tests mostly wait, so four run at once even on two cores.
test: lint build
	$(E2E) fetch
	cargo test --locked --workspace --no-fail-fast -- --test-threads=4

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

# With one test, so that dependencies get the features that `cargo test` will ask for.
build:
	cargo build --locked --workspace --bins --test cluster

release:
	cargo build --locked --release

## The main job on a throw-away cluster. KEEP=1 leaves the cluster up.
demo: build
	@$(E2E) demo $(if $(KEEP),--keep)

## The long trials, on a release build. For example: make soak ARGS='churn --minutes 5'
soak: build release
	CLAIMANT_BIN=$(TARGET)/release/claimant $(E2E) soak $(ARGS)
