#!/bin/bash
# Usage: CLAIMANT_E2E_NODE=NAME isolate.sh COMMAND...
#
# Runs a command as root in network, mount, process, cgroup, host name and IPC namespaces of its own,
# where a kubelet can run without changing the machine. When the command ends, so does all it started.
set -euo pipefail

# Prints "MOUNT_POINT CONTROLLERS" for each cgroup v1 hierarchy.
v1_hierarchies() {
    findmnt --raw --noheadings --types cgroup --output TARGET,FS-OPTIONS |
        sed -E 's/ r[ow],/ /; s/,(xattr|release_agent=[^,]*|clone_children)//g' || true
}

# Prints the cgroups under which ours are made.
parent_cgroups() {
    if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
        # On cgroup v2, only the root can both hold processes and hand its controllers down.
        echo /sys/fs/cgroup
        return
    fi
    v1_hierarchies | while read -r mount controllers; do
        echo "$mount$(grep -E "^[0-9]+:$controllers:" /proc/self/cgroup | cut -d: -f3-)"
    done
}

clean_up() {
    trap '' INT TERM
    if [ -n "${child:-}" ] && kill -KILL "$child" 2>/dev/null; then wait "$child" 2>/dev/null || true; fi
    for cgroup in "${cgroups[@]}"; do
        # A cgroup is busy until its last process has gone.
        for _ in $(seq 100); do
            if find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null; then continue 2; fi
            sleep 0.1
        done
        echo "could not remove $cgroup" >&2
    done
}

outside() {
    [ "$(id -u)" = 0 ] || { echo "a kubelet needs root: run this with sudo -E" >&2; exit 1; }
    cgroups=()
    trap clean_up EXIT
    trap 'exit 130' INT TERM
    for parent in $(parent_cgroups); do
        local cgroup=$parent/claimant-node-$$
        mkdir "$cgroup"
        cgroups+=("$cgroup")
        # A new v1 cpuset is empty, and takes no process.
        for file in cpuset.cpus cpuset.mems; do
            if [ -e "$parent/$file" ]; then cat "$parent/$file" >"$cgroup/$file"; fi
        done
    done
    (
        for cgroup in "${cgroups[@]}"; do echo $BASHPID >"$cgroup/cgroup.procs"; done
        exec setpriv --pdeathsig KILL unshare --net --mount --pid --cgroup --uts --ipc \
            --fork --kill-child --mount-proc --propagation private "$0" --inside "$@"
    ) &
    child=$!
    wait "$child"
}

# Shows our own cgroups as the roots.
mount_cgroups() {
    if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
        umount --recursive /sys/fs/cgroup
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        mkdir /sys/fs/cgroup/init
        for process in $(</sys/fs/cgroup/cgroup.procs); do
            echo "$process" >/sys/fs/cgroup/init/cgroup.procs 2>/dev/null || true
        done
        sed -E 's/(\w+)/+\1/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
        return
    fi
    local hierarchies
    hierarchies=$(v1_hierarchies)
    umount --recursive /sys/fs/cgroup
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while read -r mount controllers; do
        mkdir "$mount"
        mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$mount"
    done <<<"$hierarchies"
}

mount_scratch_space() {
    for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$folder"; done
    mkdir /run/tmp /run/etc /run/etc-work
    mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc
    export TMPDIR=/run/tmp
}

# The kubelet insists on these settings. It sees files of ours, and cannot write the real ones.
mask_kernel_settings() {
    mount --bind -o ro /proc/sys /proc/sys
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        local file
        file=$(mktemp)
        echo "${setting#*=}" >"$file"
        mount --bind "$file" "/proc/sys/${setting%=*}"
    done
}

inside() {
    [ $$ = 1 ] || { echo "--inside is for the first process of the new namespaces" >&2; exit 1; }
    mount_cgroups
    mount_scratch_space
    mask_kernel_settings
    mount --make-rshared /
    ip link set lo up
    # The kubelet refuses a loopback address as the node's.
    ip address add 192.0.2.1/32 dev lo
    # The API server calls the kubelet by the name of its node.
    echo "127.0.0.1 $CLAIMANT_E2E_NODE" >>/etc/hosts
    export CLAIMANT_E2E_ISOLATED=1
    # Not `exec`: the first process has to reap the containers' orphans.
    "$@"
}

if [ "${1:-}" = --inside ]; then inside "${@:2}"; else outside "$@"; fi
