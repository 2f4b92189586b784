"""An invented fleet with a history: a config, a filled database, and stand-ins for Slurm's commands.

    fleet = SampleFleet(folder, count=24)
    fleet.report("--rails").out

The nodes' statuses are those of constructed trees. The records and the sweeps' figures are made up.
`python -m tests.lab.sample_fleet FILE [NODES]` writes the fleet's HTML page.
"""

import io
import json
import os
import random
import sys
import tempfile
import zlib
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from gate.cli.report import main
from gate.config.setup import locate
from gate.fleet import shapes
from gate.fleet.status import node_status
from gate.model.finding import Finding, verdict
from gate.model.nodeset import fold
from gate.model.reason import encode, reason_for
from gate.model.window import Movement, no_window
from gate.store.fleet import open_database
from tests.lab import faults
from tests.lab.machines import gpu_node
from tests.lab.sample_fabric import faulty_tree, store_reading
from tests.lab.slurm import write_script
from tests.lab.subject import Run, gate

NOW = 1_773_133_200  # 2026-03-10 09:00 UTC
MINUTE, HOUR, DAY = 60, 3600, 86400
RAILS, EXPECTED, FULL_SPEED = 8, 360, 392

# sinfo ends each row with the word that its last argument gives.
STAND_INS = {
    "sinfo": 'for last; do :; done; exec sed "s/@END@/${{last##*:}}/" {folder}/sinfo.txt',
    "scontrol": "exec cat {folder}/reservations.txt",
    "squeue": 'case "$*" in *-j*) exec cat {folder}/squeue.txt;; esac',
    "sacct": "echo 'Slurm accounting storage is disabled' >&2; exit 1",
}


def nic(rail):
    return f"0000:{rail + 1}4:00.0"


def on_rail(check, rail, observed, expected, severity="fail", **more):
    return Finding(
        check, nic(rail), f"mlx5_{rail}", observed, expected, severity, port=1, rail=str(rail), **more
    )


def port(rail, sent=1.2e12, blind=(), **deltas):
    where = {"device": nic(rail), "port": 1, "name": f"mlx5_{rail}", "rail": str(rail)}
    moved = Movement(deltas, [], list(blind), [])
    return {**where, "sent": int(sent), "received": int(sent), **moved._asdict()}


def gpu_usage(number, power=5400, thermal=0, errors=(), **more):
    """Under load: at its power cap for most of two hours, each at a clock and temperature of its own."""
    return {
        **{"device": f"0000:{number + 1}3:00.0", "model": "H100", "readings": 25, "busy": 24, "idle": 0},
        "slowed": 0,
        **{"clock": 1800 + 10 * number, "clocks": 24, "temperature": 62 + 2 * number, "power_limit": 700},
        **{"seconds": 7200, "throttled": {"power": power, "thermal": thermal}},
        **{"nvlink_errors": {"replay": number, "recovery": 0, **dict(errors)}, **more},
    }


def window(end, seconds=2 * HOUR, ports=(), **more):
    """`ports` replace those of the same rail in a quiet window."""
    rails = {**{str(rail): port(rail) for rail in range(RAILS)}, **{each["rail"]: each for each in ports}}
    flags = {"shared": False, "multi_node": True, "whole_node": True, "log_wrapped": False}
    times = {"missing": None, "start": end - seconds, "seconds": seconds}
    more = {"gpus": [gpu_usage(number) for number in range(RAILS)], **more}
    return {**no_window(""), **times, "ports": list(rails.values()), **flags, **more}


class SampleFleet:
    """Healthy, until `tell_story` or the other methods say otherwise. `save` makes that visible."""

    def __init__(self, folder, nodes=24, now=NOW):
        self.folder, self.now = Path(folder), now
        digits = max(len(str(nodes)), 2) if isinstance(nodes, int) else 0
        self.nodes = [f"gpu{n:0{digits}}" for n in range(1, nodes + 1)] if digits else list(nodes)
        self.config, self.database = self.folder / "gate.toml", self.folder / "state/fleet.db"
        self.tree = gpu_node(self.folder / "root", gpus=RAILS).root
        self.config.write_text("")
        places = ("--config", self.config, "--root", self.tree, "--node", self.nodes[0])
        self.learned = gate("init", "--enforce", "--nodes", fold(self.nodes), *places).out
        self._healthy = self._status()
        self.reset()

    def reset(self):
        self.database.unlink(missing_ok=True)
        for name, body in STAND_INS.items():
            write_script(self.folder / "bin" / name, body.format(folder=self.folder))
        self.configure()
        self.states = dict.fromkeys(self.nodes, ("allocated", "Unknown", "Unknown", "none"))
        self.reservations, self.jobs, self.rows = [], [], {}
        self.rails = {}  # (node, rail): Gb/s by night, where it is not at full speed
        self.set_status(self.nodes)

    def configure(self, top="", tables=""):
        slurm = f'slurm_bin = "{self.folder}/bin"' * ("slurm_bin" not in top)
        self.config.write_text(f"{slurm}\n{top}\n{self.learned}\n[fleet]\nfetch = false\n{tables}\n")

    def add(self, table, *row):
        self.rows.setdefault(table, []).append(row)

    def _status(self):
        self.configure()
        setup = locate(str(self.config), str(self.tree), str(self.folder / "nowhere"), self.nodes[0])
        return shapes.STATUS(json.loads(json.dumps(node_status(setup, setup.settings()))))

    def set_status(self, nodes, change=None):
        """`change` is a fault of the lab, made to self.tree. Returns its findings."""
        status = self._status() if change else self._healthy
        if change:
            change.undo()
        text, fetched = json.dumps(status), self.now - 4 * MINUTE
        for node in nodes:
            self.add("nodes", node, fetched, fetched, None, "[]", text)
        return [Finding.from_json(each) for each in status["check"]["findings"]]

    def record(self, node, ago, hook, findings=(), action="none", job=None, restart=0, window=None):
        time, id = self.now - ago, f"{zlib.crc32(f'{node} {ago}'.encode()):08x}"[:6]
        drains = action in ("drained", "failed-hook")
        reason = encode(reason_for(findings[0], hook, job, len(findings) - 1, "5c1e", id)) if drains else None
        record = {
            **{"id": id, "node": node, "time": time, "hook": hook, "job": job, "restart": restart},
            **{"boot": "5c1e", "profile": "gpu", "mode": "enforce", "verdict": verdict(list(findings), [])},
            **{"action": action, "why": None, "reason": reason, "first_seen": None, "window": window},
            **{"findings": [finding.as_json() for finding in findings], "unknown": []},
        }
        if findings:
            shapes.RECORD(record)
        suspect = any(finding.suspect for finding in findings)
        self.add("records", node, time, id, hook, job, record["verdict"], action, suspect, json.dumps(record))
        return record

    def drain(self, node, ago, findings, hook="healthcheck", lasted=None, action="drained", **more):
        """With `lasted`, the drain is over."""
        record = self.record(node, ago, hook, findings, action, **more)
        ended = lasted and record["time"] + lasted
        self.add("drains", node, record["id"], findings[0].check, record["reason"], record["time"], ended)
        if not lasted:
            self.set_state(node, "idle+drain", ago, record["reason"])

    def set_state(self, node, state, ago, reason, user="root"):
        self.states[node] = (state, user, self.now - ago, reason)

    def reserve(self, name, nodes, ago=0):
        self.reservations.append(
            f"ReservationName={name} StartTime={self.now - ago} Nodes={nodes} Flags=MAINT"
        )

    def patrol(self, nights, noise=1.5, leaf=()):
        """One sweep a night at 02:00, of every node that was in service. `leaf` are nodes behind a slow switch."""
        why = "fast with each other, slow with the others"
        groups = [{"profile": "gpu8", "nodes": leaf, "rail": "3", "why": why}] if leaf else []
        self.rails.update({(node, 3): [236] for node in leaf})
        chance, last = random.Random(1), self.now // DAY * DAY + 2 * HOUR
        for night in range(nights):
            time = last - (nights - 1 - night) * DAY
            self.add("sweeps", night + 1, "patrol", time, time + HOUR, json.dumps({"groups": groups}))
            for node in self.nodes:
                state, _, since, _ = self.states[node]
                if "drain" in state and since < time:
                    continue
                doubts = 0
                for rail in range(RAILS):
                    course = self.rails.get((node, rail), ())
                    value = course[night - nights] if nights - night <= len(course) else FULL_SPEED
                    value += (chance.random() - 0.5) * 2 * noise
                    judged = "proven" if value >= EXPECTED else "undecided" if node in leaf else "suspect"
                    doubts += judged == "suspect"
                    self.add("rails", node, str(rail), night + 1, time, judged, value, EXPECTED)
                result = ("suspect", "slow with two partners of three") if doubts else ("passed", None)
                self.add("outcomes", node, night + 1, time, *result)

    def save(self):
        rows = (
            f"gpu:h100:8(S:0-1)|{node}|{state}|{'debug' if node in self.nodes[-4:] else 'main'}|{user}|{since}|"
            f"{reason}@END@\n"
            for node, (state, user, since, reason) in self.states.items()
        )
        (self.folder / "sinfo.txt").write_text("".join(rows), encoding="utf-8")
        (self.folder / "reservations.txt").write_text(
            "\n".join(self.reservations or ["No reservations"]) + "\n"
        )
        (self.folder / "squeue.txt").write_text("".join(f"{job}\n" for job in self.jobs), encoding="utf-8")
        with open_database(str(self.database), write=True) as database, database:
            for table, rows in self.rows.items():
                marks = ",".join("?" * len(rows[0]))
                database.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({marks})", rows)
        self.rows = {}
        return self

    def report(self, *argv, columns=80):
        """Runs gate-report in this process, at the fleet's time."""
        out, err = io.StringIO(), io.StringIO()
        places = {"GATE_CONFIG": str(self.config), "GATE_STATE_DIR": str(self.database.parent)}
        clock = mock.patch("gate.report.sources.time", mock.Mock(time=lambda: self.now))
        with mock.patch.dict(os.environ, places, COLUMNS=str(columns)), clock:  # noqa: SIM117
            with redirect_stdout(out), redirect_stderr(err):
                code = main([str(word) for word in argv])
        return Run(code, out.getvalue(), err.getvalue())

    def json(self, *argv):
        run = self.report(*argv, "--json")
        assert run.code == 0, run.err
        return json.loads(run.out)

    def nccl_log(self, nodes, through=lambda gpu: gpu, suffix="/GDRDMA", gpus=range(RAILS)):
        """Each GPU receives through the HCA that `through` names. The lines have NCCL 2.19's form."""
        ranks, lines = [(node, gpu) for node in nodes for gpu in gpus], []
        offered = " ".join(f"[{rail}]mlx5_{rail}:1/IB" for rail in range(RAILS))
        for rank, (node, gpu) in enumerate(ranks):
            messages = (
                f"NET/IB : Using {offered} [RO]; OOB eth0:192.0.2.1<0>",
                "Using network IB",
                f"comm 0x55d0 rank {rank} nranks {len(ranks)} cudaDev {gpu} nvmlDev {gpu} busId {gpu + 1}3000 "
                "commId 0x9f - Init START",
                f"Channel 00/0 : 0[0] -> {rank}[{gpu}] [receive] via NET/IB/{through(gpu)}{suffix}",
            )
            lines += [f"{node}:{7000 + gpu}:{7100 + gpu} [{gpu}] NCCL INFO {text}\n" for text in messages]
        path = self.folder / "job.out"
        path.write_text("".join(lines))
        return path

    def _slow_job(self):
        """A cable of the fifth node goes bad, and the job's other nodes resend on that rail."""
        nodes, ago = self.nodes[3:6], 5 * HOUR
        self.jobs.append(f"4211|4211|COMPLETED|{fold(nodes)}|nobody|pretrain")
        for node in nodes:
            if node == nodes[1]:
                ports = [port(2, symbol_error=48210, packet_seq_err=91000), port(6, port_xmit_wait=31000)]
                seen = {"job": "4211", "window": window(self.now - ago, ports=ports)}
                self.drain(
                    node,
                    ago,
                    [on_rail("link.errors", 2, "symbol_error+48210", "under-100")],
                    "epilog",
                    **seen,
                )
            else:
                ports = [port(2, local_ack_timeout_err=610 if node == nodes[0] else 540)]
                self.record(node, ago, "epilog", job="4211", window=window(self.now - ago, ports=ports))
        for days in (5, 3):
            self.drain(nodes[1], days * DAY, [on_rail("link.flap", 2, "lost:3", "under-3")], lasted=6 * HOUR)
        self.add("holds", nodes[1], self.now - 4 * HOUR, "its third drain in 7 days", None)

    def tell_story(self, nights=12):
        """At least 24 nodes. A larger fleet also has slow rails here and there, and a slow leaf."""
        name = dict(enumerate(self.nodes, 1))
        for index, node in enumerate(self.nodes):
            for rail in range(RAILS):
                leaf = f"leaf{index // 32 + 1:02}-r{rail}"
                guid = f"0xfc6a1c03{zlib.crc32(leaf.encode()):08x}"
                self.add("cables", node, str(rail), self.now - DAY, guid, leaf, 7, index % 32 + 1)
        narrow = self.set_status([name[3], name[11]], faults.narrow(self.tree, "0000:41:00.0"))
        self.drain(name[3], 50 * HOUR, narrow, "prolog", job="4102")
        self.drain(name[11], 26 * HOUR, narrow)
        self.record(name[3], 51 * HOUR, "epilog", job="4097", window=window(self.now - 51 * HOUR, 9 * HOUR))
        self._slow_job()
        self.drain(name[7], 3 * HOUR, [Finding("gpu.xid", "0000:63:00.0", "gpu5", "Xid79", "none", "fail")])
        self.set_state(name[9], "idle+drain", 4 * DAY, "fan 3, ticket 4711")
        down = self.set_status(self.nodes[12:18], faults.port_down(self.tree, nic(5)))
        room = max(len(self.nodes) // 5, 2)
        for place, node in enumerate(self.nodes[12:18]):
            if place < room:
                self.drain(node, 42 * MINUTE - 9 * place, down)
            else:
                self.record(node, 42 * MINUTE - 9 * place, "healthcheck", down, "capped")
        resent = window(self.now - HOUR, ports=[port(4, local_ack_timeout_err=7400)])
        doubt = on_rail("link.retries", 4, "+7400", "under-100", "warn", suspect=True)
        self.record(name[20], HOUR, "epilog", [doubt], job="4230", window=resent)
        acs = self.set_status([name[23]], faults.acs(self.tree, "0000:12:00.0"))
        self.record(name[23], 25 * MINUTE, "healthcheck", acs, "paused")
        self.reserve(f"gate-pause-{self.now + 3 * HOUR}-a41c07", fold(self.nodes[20:24]))
        self.rails[name[2], 6] = [391, 389, 386, 384, 380, 376, 371, 367, 363]
        self.rails[name[19], 1] = [214]
        chance = random.Random(2)
        for node in self.nodes[64::83]:
            self.rails[node, chance.randrange(RAILS)] = chance.choice(
                ([391, 388, 384, 379, 372, 366, 362], [340], [160])
            )
        self.patrol(nights, leaf=self.nodes[416:448])
        self.add("sweeps", nights + 1, "drained", self.now - 6 * HOUR, self.now - 6 * HOUR + 200, None)
        for node in (name[3], name[11]):
            self.add("outcomes", node, nights + 1, self.now - 6 * HOUR, "failed", "pcie.width is still there")
        return self.save()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sample = SampleFleet(scratch, int(sys.argv[2]) if sys.argv[2:] else 24).tell_story()
        store_reading(sample, faulty_tree(len(sample.nodes), *(32, 16) * (len(sample.nodes) >= 96)))
        sys.exit(sample.report("--html", sys.argv[1]).err or 0)
