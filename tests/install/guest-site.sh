#!/bin/bash
# Makes a root into a whole site on one host, for units.py to boot. It changes /etc, so do not run it elsewhere.
# The host is n1, which also runs the controller, the sweep and n2's slurmd. Both nodes are constructed trees.
set -euo pipefail
[ -e /.bootstrapped ] || { echo "run make test-install" >&2; exit 2; }
export PYTHONDONTWRITEBYTECODE=1 SLURM_CONF=/etc/slurm/slurm.conf

dpkg -i build/install/slurm-gate_*-2_all.deb
gate files /etc/slurm

# Nothing is at its usual place, and each line is written in another of the shell's ways.
cat >/etc/default/slurm-gate <<'END'
export GATE_CONFIG=/srv/gate.toml
GATE_ROOT=/srv/%n/root # a constructed tree
GATE_STATE_DIR="/srv/%n/state"
GATE_STANDINS=/srv/tools
GATE_HOOK_TIMEOUT=600 GATE_HEALTHCHECK_TIMEOUT=600
END
lab() { python3 -c "from pathlib import Path; from tests.lab import faults, machines, standins; $1"; }
mkdir /srv/tools
for n in 1 2; do
    lab "machines.gpu_node(Path('/srv/n$n/root'), gpus=1, host=$n); standins.behave('/srv/tools', 'n$n', cuda=False)"
done
# An emulated CPU is slow, and the usual time limits would measure that.
{
    printf 'deadline = 100\nslurm_timeout = 100\n'
    gate init --enforce --nodes 'n[1-2]' --root /srv/n1/root
    printf '[fleet]\nfetch = false\n[sweep]\nstart_wait = 600\npatience = 600\n'
} >/srv/gate.toml
SLURMD_NODENAME=n1 gate check --config /srv/gate.toml --root /srv/n1/root
cp -a /srv/n2/root /srv/n2/narrow
lab "faults.acs('/srv/n1/root', '0000:12:00.0'); faults.narrow('/srv/n2/narrow', '0000:14:00.0')"

cp tests/lab/standins/bin/{ib_write_*,standin_*.py} /srv/tools
python3 -m compileall -q /srv/tools
ln -s /srv/tools/ib_write_bw /usr/local/bin
cat >/usr/local/bin/ib_write_lat <<'END'
#!/bin/sh
while [ -e /run/hold ]; do touch /run/held; sleep 1; done
exec /srv/tools/ib_write_lat "$@"
END
chmod +x /usr/local/bin/ib_write_lat

echo n1 >/etc/hostname
echo 127.0.0.1 localhost n1 n2 >/etc/hosts
: >/etc/resolv.conf
cat - <(grep -v ^HealthCheck /etc/slurm/slurm-gate.conf) >$SLURM_CONF <<END
ClusterName=site
SlurmctldHost=n1
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
MessageTimeout=60
# A test moves the clock by hours.
SlurmdTimeout=0
NodeName=n1 CPUs=4
NodeName=n2 CPUs=4 Port=6819
PartitionName=main Nodes=ALL Default=YES
END

cp tests/lab/qemu/agent.py /srv
service() { printf '[Unit]\n%s\n[Service]\nExecStart=%s\n[Install]\nWantedBy=multi-user.target\n' "$2" "$3" >"/etc/systemd/system/$1.service"; }
service agent '' '/usr/bin/python3 -IS /srv/agent.py'
service slurmd-n2 After=munge.service '/usr/sbin/slurmd -D -N n2'
systemctl enable agent munge slurmctld slurmd slurmd-n2 slurm-gate-acs
systemctl mask getty.target apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service \
    ldconfig.service systemd-logind.service

cat >/init <<'END'
#!/bin/sh
for module in /modules/*.ko; do /busybox insmod "$module"; done
# Slurm resolves no name on a host whose only address is 127.0.0.1.
/busybox ip address add 127.0.0.1/8 dev lo
/busybox ip address add 127.0.0.2/8 dev lo
exec /lib/systemd/systemd
END
chmod +x /init
rm -rf /var/cache/apt /var/lib/apt/lists /usr/share/{doc,locale,man}
