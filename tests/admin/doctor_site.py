"""A site for gate doctor to examine: a constructed node, with stand-ins for Slurm's commands."""

import json
import time

from gate.admin import shipped
from gate.cli.main import main
from gate.store.fleet import open_database
from tests.lab.machines import gpu_node
from tests.lab.slurm import write_script

DAY = 86400


class Site:
    """Sound, until a test changes it."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys = folder, capsys
        self.bin, self.etc, self.config = folder / "bin", folder / "etc", folder / "gate.toml"
        self.defaults = {"GATE_CONFIG": self.config}
        self.slurm = {
            "Prolog": f"{self.etc}/prolog.d/*",
            "Epilog[0]": f"{self.etc}/epilog.d/*",
            "HealthCheckProgram": f"{self.etc}/healthcheck",
            "HealthCheckInterval": "300 sec",
            "PrologFlags": "Alloc,DeferBatch",
            "PrologEpilogTimeout": "65534",
            "BatchStartTimeout": "60 sec",
            "MessageTimeout": "10 sec",
            "SchedulerParameters": "nohold_on_prolog_fail",
            "SLURM_VERSION": "24.11.5",
            "PropagateResourceLimitsExcept": "MEMLOCK",
            "ResumeTimeout": "60 sec",
            "SuspendTime": "INFINITE",
        }
        self.gres = {"n1": "gpu:2", "n2": "gpu:2"}
        self.partition, self.jobs = "", []  # the settings of partition main, and squeue's lines
        self.boot = self.slurmd_start = int(time.time())
        self.memlock, self.top, self.mode = -1, "", "enforce"
        shipped.write_out(shipped.slurm_files(str(self.etc), str(self.bin)))
        self.tools = ["ib_write_bw", "ib_write_lat", "nvbandwidth", "all_reduce_perf"]
        for name in (*self.tools, "gate-prolog", "gate-epilog", "gate-healthcheck"):
            write_script(self.bin / name, "echo '  --use_cuda_bus_id=<cuda full BUS id>'")
        self.root = gpu_node(folder / "root").root
        self.profile = self.gate("init", "--nodes", "n[1-2]", "--profile-only")[1]

    def gate(self, *argv, node="n1"):
        places = {"config": self.config, "root": self.root, "state-dir": self.folder / "state", "node": node}
        if not self.config.exists():
            self.config.touch()
        status = main([*argv, *(f"--{flag}={value}" for flag, value in places.items())])
        return status, self.capsys.readouterr().out

    def write(self):
        listing = "".join(f"{key:<23} = {value}\n" for key, value in self.slurm.items())
        rows = "".join(
            f'echo "{gres}|{node}|idle|main|||none${{5##*reason:}}"\n' for node, gres in self.gres.items()
        )
        if self.slurm:
            answers = f"""case "$*" in
                *node*) exec echo NodeName=n1 BootTime={self.boot} SlurmdStartTime={self.slurmd_start};;
                *partition*) exec echo PartitionName=main {self.partition};;
            esac"""
            write_script(self.bin / "scontrol", f"{answers}\ncat <<'END'\n{listing}END")
            write_script(self.bin / "squeue", "\n".join(f"echo '{job}'" for job in self.jobs))
            write_script(self.bin / "sinfo", rows)
        tools = "".join(f'{tool} = "{self.bin}/{tool}"\n' for tool in self.tools)
        top = f'mode = "{self.mode}"\nslurm_bin = "{self.bin}"\n{self.top}'
        defaults = "".join(f"{key}='{value}'\n" for key, value in self.defaults.items())
        config = f"{top}\n{self.profile}\n[sweep.tools]\n{tools}"
        for path, text in ((self.config, config), (self.folder / "defaults", defaults)):
            if not path.exists() or path.read_text() != text:  # the doctor looks at the time of a change
                path.write_text(text)
        processes = {"services": [], "memlock": self.memlock, "strays": []}
        (self.root / "recorded").mkdir(exist_ok=True)
        (self.root / "recorded/processes.json").write_text(json.dumps(processes))

    def findings(self, node="n1", permissions=False):
        """Who owns the checkout and the test's folder is not the test's to choose."""
        self.write()
        status, output = self.gate("doctor", "--json", node=node)
        findings = json.loads(output)["findings"]
        self.said = "\n".join(each["what"] for each in findings).replace(str(self.folder), "~")
        assert status == any(each["severity"] == "problem" for each in findings)
        return [
            (each["severity"], each["check"], each["fix"].replace(str(self.folder), "~"))
            for each in findings
            if (each["check"] == "files.writable") == permissions
        ]

    def swept(self, **days_ago):
        with open_database(str(self.folder / "state/fleet.db"), write=True) as database, database:
            for kind, days in days_ago.items():
                database.execute(
                    "INSERT INTO sweeps VALUES (NULL, ?, 0, ?, NULL)", (kind, time.time() - days * DAY)
                )
