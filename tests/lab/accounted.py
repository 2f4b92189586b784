"""A swept cluster with slurmdbd and MariaDB of its own, enforced associations, and preemption by QOS.

MariaDB listens on a socket in the lab's folder, and slurmdbd on loopback.
"""

from __future__ import annotations

import re
import socket

from tests.lab.sites import SiteCluster
from tests.lab.slurm import USER, program, wait_for, write_script

_SLURMDBD = """\
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoInAddrAny
DbdHost={host}
DbdAddr={address}
DbdPort={port}
SlurmUser=root
PidFile={folder}/spool/slurmdbd.pid
LogFile={folder}/log/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
"""
_SMALL_AND_QUICK = ("--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync")


class AccountedCluster(SiteCluster):
    """Root's QOS is normal. The user is in account science, and has the QOS scavenger too."""

    settings = (
        "AccountingStorageType=accounting_storage/slurmdbd",
        "AccountingStorageEnforce=associations,limits,qos",
        "AccountingStorageTRES=gres/gpu",
        "PreemptType=preempt/qos",
        "PreemptMode=CANCEL",
    )

    def edit_conf(self, text):
        address, port = re.search(r"SlurmctldHost=.*\((.*)\)", text)[1], self._free_port()
        conf = self.folder / "slurmdbd.conf"
        conf.touch(0o600)
        host = socket.gethostname().partition(".")[0]
        conf.write_text(_SLURMDBD.format(folder=self.folder, host=host, address=address, port=port))
        write_script(self.spy_bin / "sacctmgr", f'exec {program("sacctmgr")} "$@"')
        storage = f"AccountingStorageHost={address}\nAccountingStoragePort={port}\n"
        return f"{super().edit_conf(text)}{storage}AccountingStoragePass={self.folder}/munge.socket\n"

    def _start_database(self):
        own = ("--no-defaults", f"--datadir={self.folder}/mariadb", "--user=root", *_SMALL_AND_QUICK)
        path = self.folder / "mariadb.socket"
        self.run("mariadb-install-db", *own, "--skip-test-db", "--skip-name-resolve")
        self._spawn("mariadbd", *own, f"--socket={path}", "--skip-networking", "--skip-grant-tables")
        wait_for(path.exists, "MariaDB")
        self._spawn("env", f"MYSQL_UNIX_PORT={path}", program("slurmdbd"), "-D")
        wait_for(lambda: self.run("sacctmgr", "-n", "show", "qos", check=False).returncode == 0, "slurmdbd")

    def start_controller(self):
        if not (self.folder / "mariadb").exists():
            self._start_database()
            self.manage("add cluster lab")
            self.manage("add qos scavenger")
            self.manage("add account science")
            self.manage(f"add user {USER} account=science qos=normal,scavenger")
        super().start_controller()

    def manage(self, words):
        """slurmdbd passes the change on to the controller."""
        self.run("sacctmgr", "-i", *words.split())
