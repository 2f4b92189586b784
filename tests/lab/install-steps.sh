#!/bin/bash
# Runs the commands of docs/tutorial.md inside a root of install.sh: install-steps.sh deb|venv.
# They change /etc, so do not run them elsewhere. The head node and both nodes are this one root.
set -euo pipefail
[ -e /.bootstrapped ] || { echo "run make test-install" >&2; exit 2; }
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND" >&2' ERR
export DEBIAN_FRONTEND=noninteractive PYTHONDONTWRITEBYTECODE=1 SLURM_CONF=/etc/slurm/slurm.conf HOME=/root
export PATH=/usr/local/bin:$PATH
way=$1 node=gpu001 rail=0000:14:00.0
exec </dev/null

step() { echo "== $* ($SECONDS s)"; }
apt() { apt-get -qq -y -o Dpkg::Options::=--force-confold "$@" >/dev/null; }
lab() { env -C /checkout python3 -c "from pathlib import Path; from tests.lab import faults, machines; $1"; }
# No systemd runs here, so a unit can only be enabled. The part "units" starts them.
systemctl() { xargs systemctl <<<"${*/--now/}"; }
follow() {
    local script
    step "$1" >&2
    script=$(env -C /checkout python3 -m tests.lab.tutorial "$1")
    eval "$script"
}
await() {
    for _ in $(seq 600); do
        ! eval "$1" || return 0
        sleep 0.2
    done
    return 1
}
reason() { sinfo -h -n $node -t drain -o %E; }
submit() { sbatch --parsable --nodelist=$node --chdir=/tmp --output=/tmp/%j.out --wrap='echo ran'; }
is() { [ "$(squeue -h -t all -j "$1" -o %T)" = "$2" ]; }
job_runs() {
    local job
    job=$(submit)
    await "is $job COMPLETED"
    [ -z "$(reason)" ]
    grep -x "$job" /tmp/own-prolog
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

step "a cluster with a prolog of its own"
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
echo 'APT::Install-Recommends false; quiet 1; Dpkg::Use-Pty false;' >/etc/apt/apt.conf.d/lab
apt update
apt install git munge openssh-server python3 slurm-client slurmctld slurmd systemd
read -r controller_port port1 port2 ssh_port < <(python3 -c '
import socket
print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(4)]))')
# shellcheck disable=SC2016
printf '#!/bin/sh\necho $SLURM_JOB_ID >>/tmp/own-prolog\n' >/etc/slurm/prolog.sh
chmod +x /etc/slurm/prolog.sh
cat >$SLURM_CONF <<END
ClusterName=site
SlurmctldHost=$(uname -n | cut -d. -f1)(127.0.0.1)
SlurmctldPort=$controller_port
SlurmUser=root
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/%n
SlurmdPidFile=/run/%n.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
Prolog=/etc/slurm/prolog.sh
NodeName=gpu001 NodeHostname=$(uname -n) NodeAddr=127.0.0.1 Port=$port1
NodeName=gpu002 NodeHostname=$(uname -n) NodeAddr=127.0.0.1 Port=$port2
PartitionName=main Nodes=ALL Default=YES
END
[[ $(getent ahostsv4 "$(uname -n)") != 127.* ]] || echo CommunicationParameters=NoInAddrAny,NoCtldInAddrAny >>$SLURM_CONF
install -d -o munge /run/munge
runuser -u munge -- munged --force
slurmctld
slurmd -N gpu001
slurmd -N gpu002
await "sinfo -h -t idle -o %D | grep -qx 2"

step "constructed GPU nodes, and an sshd on loopback for both"
lab "[machines.gpu_node(Path(f'/srv/gpu00{n}'), host=n) for n in (1, 2)]"
printf 'GATE_ROOT=/srv/%%n\nGATE_STATE_DIR=/var/lib/slurm-gate/%%n\n' >/etc/default/slurm-gate
export GATE_ROOT=/srv/%n GATE_STATE_DIR=/var/lib/slurm-gate/%n
mkdir -p /run/sshd ~/.ssh ~/.config/clustershell
ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519
cp ~/.ssh/id_ed25519.pub ~/.ssh/authorized_keys
cat >~/.ssh/config <<END
Host gpu001
SetEnv SLURMD_NODENAME=gpu001
Host gpu002
SetEnv SLURMD_NODENAME=gpu002
Host *
HostName 127.0.0.1
Port $ssh_port
SendEnv GATE_* SLURM_CONF DEBIAN_FRONTEND PIP_*
END
/usr/sbin/sshd -o "ListenAddress 127.0.0.1:$ssh_port" -o UsePAM=no \
    -o 'AcceptEnv GATE_* SLURM* DEBIAN_FRONTEND PIP_*'
# Two runs of apt cannot share a root.
printf '[Main]\nfanout: 1\n' >~/.config/clustershell/clush.conf
git config --global --add safe.directory '*'
git clone --quiet /checkout ~/slurm-gate
cd ~/slurm-gate

follow "1. Name the nodes"
# shellcheck disable=SC2034  # the page's commands read it
NODES='gpu[001-002]'
follow "2. Reach them over ssh"
if [ "$way" = deb ]; then
    EXTRAS=package follow "As a deb"
    [ ! -e /etc/slurm/prolog.d/50-slurm-gate ]
    [ -z "$(find /etc/systemd -name 'slurm-gate*')" ]
    ls /usr/lib/python3/dist-packages/gate/hooks/__pycache__/entry.*.pyc
    commands=/usr/bin
else
    follow "In a virtual environment"
    commands=/opt/slurm-gate/bin
fi
"$commands/python3" -I -c 'import pynvml'
if ssh $node gate doctor; then false; fi
follow "4. Learn what a good node looks like"
follow "5. Wire it into Slurm"
follow "If you have a prolog already"
follow "Change slurm.conf"
await "scontrol show config | grep DeferBatch"
follow "6. Run a job, and ask the doctor"
cp -a /srv/$node /srv/healthy
lab "faults.narrow(Path('/srv/$node'), '$rail')"
job_runs
follow "7. Read the report" >/tmp/report
grep -A2 'would have drained' /tmp/report | grep "^$node  *pcie.width"
rm -r /srv/$node
mv /srv/healthy /srv/$node

# Stand-ins come before the real perftest, which finds no adapter here.
ln -s /checkout/tests/lab/standins/bin/ib_write_{bw,lat} /usr/local/bin/
export GATE_STANDINS=/tmp
follow "8. Start the sweep" >/tmp/sweep
grep -F 'passed    gpu[001-002]' /tmp/sweep
systemctl is-enabled slurm-gate-sweep.timer slurm-gate-sweep-drained.timer
follow "9. Enforce"
lab "faults.narrow(Path('/srv/$node'), '$rail')"
job_is_refused $commands

if [ "$way" = venv ]; then
    step "a venv from git, then from a wheel"
    cd /tmp
    rm -r /opt/slurm-gate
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
else
    step "another build of the deb"
    config=$(cksum /etc/slurm-gate/gate.toml)
    apt install --allow-downgrades /checkout/build/install/slurm-gate_*-2_all.deb
    [[ $(dpkg-query -W -f '${Version}' slurm-gate) = *-2 ]]
    [ "$(cksum /etc/slurm-gate/gate.toml)" = "$config" ]
    ls /usr/lib/python3/dist-packages/gate/hooks/__pycache__/entry.*.pyc
    job_is_refused /usr/bin

    step "remove: the entries stay wired, and jobs run"
    apt remove slurm-gate
    [ ! -e /usr/lib/python3/dist-packages/gate ]
    [ "$(cksum /etc/slurm-gate/gate.toml)" = "$config" ]
    job_runs

    step "purge"
    apt purge slurm-gate
    [ ! -e /etc/slurm-gate ]
    [ ! -e /var/lib/slurm-gate ]
fi
step "passed"
