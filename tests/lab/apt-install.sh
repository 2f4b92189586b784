#!/bin/sh
# Installs those of the named packages that are missing. Their daemons are neither started nor enabled.
set -eu

missing=
for package; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0
[ "$(id -u)" = 0 ] || exec sudo "$0" "$@"

enabled_units() {
    find /etc/systemd/system -type l -path '*.wants/*' 2>/dev/null || true
}

# Maintainer scripts ask this program before they start a daemon. A site's own policy is put back.
policy=/usr/sbin/policy-rc.d
restore() {
    rm -f $policy
    [ ! -e $policy.slurm-gate ] || mv $policy.slurm-gate $policy
}
[ ! -e $policy ] || mv -n $policy $policy.slurm-gate
trap restore EXIT
trap 'exit 1' HUP INT TERM
printf '#!/bin/sh\nexit 101\n' >$policy
chmod 755 $policy

before=$(enabled_units)
export DEBIAN_FRONTEND=noninteractive
apt-get -q update || echo "apt-get update failed; trying the package lists at hand" >&2
# shellcheck disable=SC2086
apt-get -q -o DPkg::Lock::Timeout=300 install -y --no-install-recommends $missing

# Otherwise sshd, slurmd and the rest would start at the next boot.
for link in $(enabled_units); do
    echo "$before" | grep -qxF "$link" || rm "$link"
done
