"""The configuration files of a private cluster."""

import socket

SETTINGS = """\
ClusterName=lab
SlurmctldHost={host}({address})
SlurmctldPort={port}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/spool/controller
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/spool/controller.pid
SlurmdPidFile={folder}/spool/%n.pid
SlurmctldLogFile={folder}/log/slurmctld.log
SlurmdLogFile={folder}/log/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=bf_interval=2,requeue_delay=1,sched_interval=1,batch_sched_delay=0
"""


def write_conf(folder, release, nodes, declared, more_lines, free_port, gres=None):
    host = socket.gethostname().split(".")[0]
    # Slurm listens either everywhere or on the host name's address.
    own_address = socket.gethostbyname(socket.gethostname())
    on_loopback = own_address.startswith("127.")
    address = own_address if on_loopback else "127.0.0.1"
    settings = SETTINGS.format(host=host, address=address, port=free_port(), folder=folder)
    lines = settings.splitlines() + more_lines
    if on_loopback:
        lines.append("CommunicationParameters=NoInAddrAny,NoCtldInAddrAny")
    where = f"NodeHostname={host} NodeAddr={address} CPUs=4"
    lines += [f"NodeName={node} {where} Port={free_port()}" for node in nodes]
    if declared:
        # The controller calls these too, so they point at a port of ours on which nothing listens.
        where = f"NodeAddr={','.join([address] * declared)} Port={free_port()}"
        if gres:
            lines.append("GresTypes=gpu")
            where += f" Gres={gres}"
        lines += [f"NodeName=d[1-{declared}] {where}", "SlurmdTimeout=0"]
    lines.append("PartitionName=main Nodes=ALL Default=YES")
    files = {"slurm.conf": _merge_parameters(lines)}
    if release >= 24:
        files["cgroup.conf"] = ["CgroupPlugin=disabled"]
    for name, content in files.items():
        (folder / name).write_text("\n".join(content) + "\n")
        (folder / name).chmod(0o644)


def _merge_parameters(lines):
    """Slurm keeps only the last line of a key, so each list of parameters becomes one line."""
    lists, others = {}, []
    for line in lines:
        key, _, value = line.partition("=")
        if key in ("SchedulerParameters", "SlurmdParameters", "CommunicationParameters", "PrologFlags"):
            lists.setdefault(key, []).append(value)
        else:
            others.append(line)
    return [f"{key}={','.join(values)}" for key, values in lists.items()] + others
