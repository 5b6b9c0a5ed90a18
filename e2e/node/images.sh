#!/bin/bash
# Usage: images.sh OUT_DIR [BINARY]
#
# Writes claimant.tar and busybox.tar, with no engine and no registry. claimant's image comes from
# the Dockerfile, or holds BINARY if one is given. Run it in isolate.sh: buildah writes to /etc.
set -euo pipefail

out=$1
binary=${2:-}
repository=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d "$out/images.XXXXXX")
trap 'rm -rf "$work"' EXIT

# buildah keeps cache mounts under TMPDIR, so only the first build compiles the dependencies.
export TMPDIR=${XDG_CACHE_HOME:-$HOME/.cache}/claimant-e2e/image-build
mkdir -p "$TMPDIR"

buildah() {
    command buildah --storage-driver vfs --root "$work/storage" --runroot "$work/run" "$@"
}

# image NAME CONFIG_FLAG...: an image of the folder $work/NAME.
image() {
    local name=$1 container
    shift
    container=$(buildah from scratch)
    buildah copy --quiet "$container" "$work/$name" /
    buildah config "$@" "$container"
    buildah commit --quiet --rm "$container" "localhost/$name:e2e" >/dev/null
}

# Copies a program to a path in a root, along with the libraries that it loads.
install_program() {
    local program=$1 root=$2 path=$3
    install -D "$program" "$root/$path"
    { ldd "$program" 2>/dev/null || true; } | { grep -o '/[^ ]*' || true; } | xargs -r cp -L --parents -t "$root"
}

busybox_image() {
    install_program "$(command -v busybox)" "$work/busybox" bin/busybox
    for applet in sh sleep; do ln -s busybox "$work/busybox/bin/$applet"; done
    image busybox --env PATH=/bin --cmd 'sleep 2147483647'
}

prebuilt_image() {
    install_program "$binary" "$work/claimant" claimant
    image claimant --user 65532:65532 --entrypoint '["/claimant"]'
}

# The Dockerfile's Rust image is played by an empty one, with this machine's compilers mounted in.
dockerfile_image() {
    local volumes=(-v "$(rustc --print sysroot):/rust:ro" -v "${CARGO_HOME:-$HOME/.cargo}:/cargo")
    for folder in /usr/{bin,include,lib,lib64,libexec} /etc/alternatives; do
        if [ -d "$folder" ]; then volumes+=(-v "$folder:$folder:ro"); fi
    done
    mkdir -p "$work/rust/tmp"
    for folder in bin lib lib64; do ln -s "usr/$folder" "$work/rust/$folder"; done
    image rust --env PATH=/rust/bin:/usr/bin --env CARGO_HOME=/cargo --env CARGO_NET_OFFLINE=true
    buildah bud --isolation chroot --pull-never "${volumes[@]}" --build-arg RUST_IMAGE=localhost/rust:e2e \
        --tag localhost/claimant:e2e "$repository"
}

busybox_image
if [ -n "$binary" ]; then prebuilt_image; else dockerfile_image; fi
for name in busybox claimant; do
    rm -f "$out/$name.tar"
    buildah push --quiet "localhost/$name:e2e" "docker-archive:$out/$name.tar:localhost/$name:e2e"
done
