# Debian roots, for matrix.sh and install.sh.
# shellcheck shell=bash

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

debian_mirror() {
    # shellcheck disable=SC2016  # $(...) is apt's own syntax
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

bootstrap() {
    local suite=$1 root=$2 packages=$3
    [ -e "$root/.bootstrapped" ] && return
    rm -rf --one-file-system "$root"
    mkdir -p "$root"
    # Where apt knows no Debian mirror, as on Ubuntu, the empty argument selects debootstrap's own.
    # The sid script suits every suite, also those newer than this debootstrap.
    unshare --mount debootstrap --variant=minbase --include="$packages" \
        "$suite" "$root" "${MIRROR:-$(debian_mirror)}" sid >"$root.log" 2>&1 ||
        { tail "$root.log" >&2; exit 1; }
    touch "$root/.bootstrapped"
}

# Runs a command in the root, with the checkout at /checkout and ../shared beside it.
# Its mounts and processes end with it.
inside() {
    local root=$1
    shift
    mkdir -p "$root/checkout" "$root/etc/ssl/certs"
    # Several commands may enter one root at the same moment.
    flock "$root" cp --remove-destination /etc/hosts /etc/resolv.conf "$root/etc/"
    cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
    # shellcheck disable=SC2016
    unshare --mount --pid --fork --kill-child bash -ec '
        root=$1 checkout=$2
        shift 2
        # A test can make a mount namespace of its own only if / is a mount point.
        mount --bind "$root" "$root"
        mount --rbind /dev "$root/dev"
        mount --rbind /sys "$root/sys"
        mount -t proc proc "$root/proc"
        # The labs make thousands of small files.
        mount -t tmpfs tmpfs "$root/tmp"
        mount --bind "$checkout" "$root/checkout"
        if [ -d "$checkout/../shared" ]; then
            mkdir -p "$root/shared"
            mount --bind -o ro "$checkout/../shared" "$root/shared"
        fi
        # This shell stays as process 1, which has to reap the orphans of Slurm.
        chroot "$root" env -C /checkout -u TMPDIR -u PIP_FIND_LINKS LC_ALL=C.UTF-8 PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"
        exit' - "$root" "$checkout" "$@"
}
