#!/bin/sh
# The sweep as a job of root's, for sites without systemd timers:
#     sbatch --nodelist=HOST sweep.sbatch [--drained]
# HOST is a node without GPUs, and always the same: it keeps the fleet's database and the sweep's locks.
#SBATCH --job-name=slurm-gate-sweep
#SBATCH --nodes=1
#SBATCH --cpus-per-task=2
#SBATCH --time=4:00:00
#SBATCH --no-requeue
#SBATCH --signal=B:TERM@300

defaults=${GATE_DEFAULTS:-/etc/default/slurm-gate}
set -a
# shellcheck source=/dev/null
[ ! -e "$defaults" ] || . "$defaults"
set +a
sweep=$(PATH=${GATE_BIN:-/usr/bin:/usr/local/bin:/opt/slurm-gate/bin} && command -v gate-sweep) || {
    echo "gate-sweep was not found; name its folder with GATE_BIN in $defaults" >&2
    exit 127
}
exec "$sweep" "$@"
