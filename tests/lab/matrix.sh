#!/bin/bash
# Runs the tests marked "slurm" against several Slurm releases, each in the Debian root that ships it.
#
#   tests/lab/matrix.sh [RELEASE...]      as root; default: all of them
#
# The roots are kept under build/matrix. MIRROR overrides the Debian mirror; PYTEST_ADDOPTS reaches pytest.
set -euo pipefail

declare -A suites=([22.05]=bookworm [24.11]=trixie [26.05]=forky)
checkout=$(cd "$(dirname "$0")/../.." && pwd)

debian_mirror() {
    # shellcheck disable=SC2016  # $(...) is apt's own syntax
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

bootstrap() {
    local suite=$1 root=$2
    [ -e "$root/.bootstrapped" ] && return
    rm -rf --one-file-system "$root"
    mkdir -p "$root"
    # Where apt knows no Debian mirror, as on Ubuntu, the empty argument selects debootstrap's own.
    # The sid script suits every suite, also those newer than this debootstrap.
    unshare --mount debootstrap --variant=minbase \
        --include=slurmctld,slurmd,slurm-client,munge,python3,python3-venv \
        "$suite" "$root" "${MIRROR:-$(debian_mirror)}" sid >"$root.log" 2>&1 ||
        { tail "$root.log" >&2; exit 1; }
    touch "$root/.bootstrapped"
}

# Runs a command in the root, with the checkout at /checkout. Its mounts and processes end with it.
inside() {
    local root=$1
    shift
    mkdir -p "$root/checkout" "$root/etc/ssl/certs"
    cp --remove-destination /etc/hosts /etc/resolv.conf "$root/etc/"
    cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
    # shellcheck disable=SC2016
    unshare --mount --pid --fork --kill-child bash -ec '
        root=$1 checkout=$2
        shift 2
        mount --rbind /dev "$root/dev"
        mount --rbind /sys "$root/sys"
        mount -t proc proc "$root/proc"
        mount --bind "$checkout" "$root/checkout"
        # This shell stays as process 1, which has to reap the orphans of Slurm.
        chroot "$root" env -C /checkout -u TMPDIR -u PIP_FIND_LINKS LC_ALL=C.UTF-8 PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"
        exit' - "$root" "$checkout" "$@"
}

install_gate() {
    local root=$1
    cmp -s "$checkout/pyproject.toml" "$root/venv/pyproject.toml" && return
    inside "$root" python3 -m venv /venv
    inside "$root" /venv/bin/pip install --quiet --editable '.[test]'
    cp "$checkout/pyproject.toml" "$root/venv/"
}

releases=("$@")
[ $# -gt 0 ] || mapfile -t releases < <(printf '%s\n' "${!suites[@]}" | sort)
status=0 results=()
for release in "${releases[@]}"; do
    suite=${suites[$release]:?"no Debian suite is known for Slurm $release"}
    root=$checkout/build/matrix/$suite
    echo "== Slurm $release (Debian $suite)"
    bootstrap "$suite" "$root"
    install_gate "$root"
    found=$(inside "$root" slurmd -V)
    if [[ $found != *" $release."* ]]; then
        results+=("$release: not tested, Debian $suite now has $found") status=1
    elif inside "$root" /venv/bin/pytest -p no:cacheprovider -n 4 --dist loadfile -m 'slurm and not qemu and not system'; then
        results+=("$found: passed")
    else
        results+=("$found: FAILED") status=1
    fi
done
printf '%s\n' "${results[@]}"
exit $status
