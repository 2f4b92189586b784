#!/bin/bash
# The steps of install.sh, inside its root. They change /etc, so do not run them elsewhere.
set -euo pipefail
[ -e /.bootstrapped ] || { echo "run make test-install" >&2; exit 2; }
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND" >&2' ERR
export DEBIAN_FRONTEND=noninteractive PYTHONDONTWRITEBYTECODE=1 SLURM_CONF=/etc/slurm/slurm.conf
node=gpu001 rail=0000:14:00.0

step() { echo "== $* ($SECONDS s)"; }
apt() { apt-get -qq -y --no-install-recommends -o Dpkg::Options::=--force-confold "$@" >/dev/null; }
lab() { python3 -c "from pathlib import Path; from tests.lab import faults, machines; $1"; }
await() {
    for _ in $(seq 600); do
        ! eval "$1" || return 0
        sleep 0.2
    done
    return 1
}
reason() { sinfo -h -n $node -t drain -o %E; }
submit() { sbatch --parsable --chdir=/tmp --output=/tmp/%j.out --wrap='echo ran'; }
is() { [ "$(squeue -h -t all -j "$1" -o %T)" = "$2" ]; }
job_runs() {
    local job
    job=$(submit)
    await "is $job COMPLETED"
    [ -z "$(reason)" ]
}
# Expects a narrow link and enforce mode, and leaves the node in service.
job_is_refused() {
    local job
    job=$(submit)
    await "reason | grep -q '^gate:pcie.width .* job=$job ' && is $job PENDING"
    reason
    [ ! -e "/tmp/$job.out" ]
    "$1/gate-report" --no-refresh
    "$1/gate-report" --no-refresh --html /tmp/report.html
    scancel "$job"
    scontrol update nodename=$node state=undrain
}

step "install the deb"
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
apt update
apt install ./build/install/slurm-gate_*-1_all.deb
[ ! -e /etc/slurm ]
[ -z "$(find /etc/systemd -name 'slurm-gate*')" ]
ls /usr/lib/python3/dist-packages/gate/hooks/__pycache__/entry.*.pyc
gate-sweep --version

step "start Slurm"
apt install munge slurm-client slurmctld slurmd git python3-venv
read -r controller_port node_port < <(python3 -c '
import socket
print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]))')
cat >$SLURM_CONF <<END
ClusterName=site
SlurmctldHost=$(uname -n | cut -d. -f1)(127.0.0.1)
SlurmctldPort=$controller_port
SlurmUser=root
StateSaveLocation=/var/spool/slurmctld
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=$node NodeHostname=$(uname -n) NodeAddr=127.0.0.1 Port=$node_port
PartitionName=main Nodes=ALL Default=YES
END
[[ $(getent ahostsv4 "$(uname -n)") != 127.* ]] || echo CommunicationParameters=NoInAddrAny,NoCtldInAddrAny >>$SLURM_CONF
install -d -o munge /run/munge
runuser -u munge -- munged --force
slurmctld
slurmd -N $node
await "sinfo -h -t idle -o %n | grep -q ."

step "a constructed GPU node stands for this machine"
lab "machines.gpu_node(Path('/srv/node'))"
echo GATE_ROOT=/srv/node >/etc/default/slurm-gate
export GATE_ROOT=/srv/node SLURMD_NODENAME=$node

step "observe"
if gate doctor; then false; fi
gate init --nodes $node >/etc/slurm-gate/gate.toml
gate check
gate files /etc/slurm
cat /etc/slurm/slurm-gate.conf >>$SLURM_CONF
scontrol reconfigure
await "scontrol show config | grep DeferBatch"
gate doctor
job_runs
lab "faults.narrow(Path('/srv/node'), '$rail')"
job_runs
gate history | grep 'fail, observed'

step "enforce"
sed -i 's/^mode = "observe"/mode = "enforce"/' /etc/slurm-gate/gate.toml
job_is_refused /usr/bin

step "upgrade"
config=$(cksum /etc/slurm-gate/gate.toml)
apt install ./build/install/slurm-gate_*-2_all.deb
[[ $(dpkg-query -W -f '${Version}' slurm-gate) = *-2 ]]
[ "$(cksum /etc/slurm-gate/gate.toml)" = "$config" ]
ls /usr/lib/python3/dist-packages/gate/hooks/__pycache__/entry.*.pyc
job_is_refused /usr/bin

step "remove: the entries stay wired, and jobs run"
apt remove slurm-gate
[ ! -e /usr/lib/python3/dist-packages/gate ]
[ "$(cksum /etc/slurm-gate/gate.toml)" = "$config" ]
job_runs

step "a venv from git, then from a wheel"
git config --global --add safe.directory '*'
cd /tmp
python3 -m venv /srv/from-git
/srv/from-git/bin/pip install --quiet git+file:///checkout
/srv/from-git/bin/gate files /etc/slurm --force --units /etc/systemd/system --alerts /tmp
job_is_refused /srv/from-git/bin
/srv/from-git/bin/pip wheel --quiet --no-deps git+file:///checkout
rm -r /srv/from-git
python3 -m venv /srv/from-wheel
/srv/from-wheel/bin/pip install --quiet slurm_gate-*.whl
/srv/from-wheel/bin/gate files /etc/slurm --force
job_is_refused /srv/from-wheel/bin

step "purge"
apt purge slurm-gate
[ ! -e /etc/slurm-gate ]
[ ! -e /var/lib/slurm-gate ]
step "passed"
