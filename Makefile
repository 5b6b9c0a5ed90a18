TARGET := $(or $(CARGO_TARGET_DIR),target)
E2E := $(TARGET)/debug/claimant-e2e

# Waiting for a state makes errors by the thousand, and none needs a backtrace.
export RUST_LIB_BACKTRACE := 0

.PHONY: test lint build release demo soak bench e2e-node e2e-install e2e-browser

# These spend minutes waiting for timeouts, and hardly any CPU.
WAITING := guard::lockouts guard::other_webhooks guard::removal guard::setups guard::stale_caches

## Every check. More than two busy control planes at once would starve each other on a small machine.
test: lint build
	$(E2E) fetch
	cargo test --locked --workspace --no-fail-fast -- --test-threads=2 $(addprefix --skip=,$(WAITING))
	cargo test --locked --workspace --test cluster -- --test-threads=4 $(WAITING)

lint:
	cargo fmt --all --check
	@# cargo fmt does not see modules that a macro declares.
	rustfmt --check --edition 2024 src/scheduler/filter/*.rs
	cargo clippy --locked --workspace --all-targets -- -D warnings
	npx --yes @biomejs/biome@2.4.10 lint --error-on-warnings src/cli/map/map.js

# With one test, so that dependencies get the features that `cargo test` will ask for.
build:
	cargo build --locked --workspace --bins --test cluster

# Optimized as the image is.
release:
	cargo build --locked --profile dist --workspace

## A short story on a throw-away cluster. KEEP=1 leaves the cluster up.
demo: build
	@$(E2E) demo $(if $(KEEP),--keep)

## The long trials, on an optimized build. For example: make soak ARGS='churn --minutes 5'
soak: build release
	$(if $(ARGS),,SIMULATION_SEEDS=60..300 cargo test --locked --profile dist --workspace --test simulation groups::)
	CLAIMANT_BIN=$(TARGET)/dist/claimant $(E2E) soak $(ARGS)

## claimant beside stock Kubernetes. For example: make bench ARGS='--scenarios burst --rounds 5'
bench: release
	CLAIMANT_BIN=$(TARGET)/dist/claimant $(TARGET)/dist/claimant-e2e bench --out $(TARGET)/bench $(ARGS)

## The image and the manifests under a real kubelet; needs root. BINARY=path skips the Dockerfile's build.
e2e-node: build
	$(E2E) node $(if $(BINARY),--binary $(BINARY))

## The page of `claimant map` in a real browser; needs chromedriver and Chromium.
e2e-browser: build
	$(E2E) browser

## `cargo install` outside the checkout, from the packaged crate and from git.
e2e-install: build
	$(E2E) packaged
