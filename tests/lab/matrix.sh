#!/bin/bash
# Runs the tests marked "slurm" against several Slurm releases, each in the Debian root that ships it.
#
#   tests/lab/matrix.sh [RELEASE...]                  as root; default: all of them
#   tests/lab/matrix.sh [RELEASE...] -- COMMAND...    runs that instead; "true" only builds the roots
#
# The roots are kept under ROOTS, or build/matrix. MIRROR overrides the Debian mirror.
# PYTEST_ADDOPTS reaches pytest, and WORKERS is its count of processes.
set -euo pipefail

declare -A suites=([22.05]=bookworm [24.11]=trixie [26.05]=forky)
# shellcheck source=tests/lab/roots.sh
. "$(dirname "$0")/roots.sh"

install_gate() {
    local root=$1
    inside "$root" tests/lab/apt-install.sh openssh-client openssh-server >>"$root.log"
    cmp -s "$checkout/pyproject.toml" "$root/venv/pyproject.toml" && return
    inside "$root" python3 -m venv /venv
    inside "$root" flock pyproject.toml /venv/bin/pip install --quiet --editable '.[test]'
    cp "$checkout/pyproject.toml" "$root/venv/"
}

releases=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
    releases+=("$1")
    shift
done
[ ${#releases[@]} -gt 0 ] || mapfile -t releases < <(printf '%s\n' "${!suites[@]}" | sort)
command=("${@:2}")
[ $# -gt 1 ] || command=(/venv/bin/pytest -p no:cacheprovider -n "${WORKERS:-4}" --dist loadfile
    -m 'slurm and not qemu and not system')

status=0 results=()
for release in "${releases[@]}"; do
    suite=${suites[$release]:?"no Debian suite is known for Slurm $release"}
    root=${ROOTS:-$checkout/build/matrix}/$suite
    echo "== Slurm $release (Debian $suite)"
    bootstrap "$suite" "$root" slurmctld,slurmd,slurm-client,munge,python3,python3-venv
    install_gate "$root"
    found=$(inside "$root" SLURM_CONF=/dev/null slurmd -V)
    if [[ $found != *" $release."* ]]; then
        results+=("$release: not tested, Debian $suite now has $found") status=1
    elif inside "$root" "${command[@]}"; then
        results+=("$found: passed")
    else
        results+=("$found: FAILED") status=1
    fi
done
printf '%s\n' "${results[@]}"
exit $status
