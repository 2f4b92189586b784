#!/bin/bash
# Tries the debs in build/install in Debian 12 roots. As root: install.sh [PART...], by default all three.
#
#   guide      runs the commands of docs/tutorial.md in clean roots, with the deb and with a venv
#   upgrade    upgrades a busy cluster from the first release, the head before the nodes
#   units      boots a root in QEMU, and runs the units under its systemd. PYTEST is the host's pytest
set -euo pipefail
# shellcheck source=tests/lab/roots.sh
. "$(dirname "$0")/roots.sh"

clean=$checkout/build/clean site=$checkout/build/site
options=(-p no:cacheprovider --noconftest --verbose --durations=0 --timeout=1800)

copy() {
    rm -rf --one-file-system "$2"
    cp -a "$1" "$2"
}

# Has all but the gate, and is kept for the next run.
make_site() {
    [ -e "$site" ] || { copy "$clean" "$site.new" && mv "$site.new" "$site"; }
    inside "$site" tests/lab/apt-install.sh munge slurm-client slurmctld slurmd openssh-client openssh-server \
        systemd-sysv dbus python3-{clustershell,jinja2,psutil,pytest,pytest-timeout,rich,voluptuous} >"$site.log"
}

guide() {
    for way in deb venv; do
        copy "$clean" "$root"
        inside "$root" tests/lab/install-steps.sh $way
    done
}

upgrade() {
    make_site
    copy "$site" "$root"
    inside "$root" sh -c 'dpkg -i build/install/released/slurm-gate_*.deb'
    copy "$root" "$root.nodes"
    mv "$root.nodes" "$root/nodes"
    inside "$root" PYTHONDONTWRITEBYTECODE=1 python3 -m pytest "${options[@]}" tests/install/upgrade.py
}

units() {
    make_site
    copy "$site" "$root"
    inside "$root" tests/install/guest-site.sh
    GUEST_ROOT=$root "${PYTEST:-$checkout/.venv/bin/pytest}" "${options[@]}" "$checkout/tests/install/units.py"
}

bootstrap bookworm "$clean" ca-certificates
[ $# -gt 0 ] || set -- guide upgrade units
for part; do
    [[ $part =~ ^(guide|upgrade|units)$ ]] || { echo "no such part: $part" >&2; exit 2; }
    root=$checkout/build/root-$part
    $part
    rm -rf --one-file-system "$root"
done
