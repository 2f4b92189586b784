"""The deb's units under real systemd, in a guest that has no network card. `make test-install` runs this.

The tests follow each other on the site of guest-site.sh. Slurm is real, and perftest is a stand-in.
"""

import os
import subprocess
from pathlib import Path

import pytest

from tests.lab.qemu.guest import Guest
from tests.lab.qemu.image import image

NIGHTLY, MINUTELY = "slurm-gate-sweep", "slurm-gate-sweep-drained"
ROOT = Path(os.environ["GUEST_ROOT"])
PATIENCE = 900


class Site(Guest):
    def until(self, condition):
        """It asks seldom, since each question takes an emulated CPU up to a second."""
        status, _ = self.start(("sh", "-c", f"until {condition}; do sleep 5; done"), {}, PATIENCE).wait()
        assert status == 0, f"waited {PATIENCE} s for {condition}"

    def show(self, unit, key):
        return self.sh(f"systemctl show --value --property={key} {unit}")

    def journal(self, unit):
        self.sh("journalctl --sync")
        return self.sh(f"journalctl --quiet --output=cat --unit={unit}").splitlines()

    def next_run(self, unit):
        """Waits for the end of a run that has yet to begin, and returns its result."""
        last = self.show(unit, "ExecMainStartTimestampMonotonic")
        self.until(f"[ $(systemctl show --value -p ExecMainStartTimestampMonotonic {unit}) != {last} ]")
        self.until(f"[ $(systemctl is-active {unit}) != activating ]")
        return self.show(unit, "Result")

    def reason(self):
        return self.sh("sinfo -h -n n2 -t drain -o %E")

    def drain_and_repair(self):
        self.sh("""cd /srv/n2; mv root healthy; mv narrow root
            SLURMD_NODENAME=n2 /etc/slurm/healthcheck
            mv root narrow; mv healthy root""")
        assert self.reason().startswith("gate:pcie.width ")
        return self.reason()

    def leftovers(self):
        return self.sh(
            "squeue -h; scontrol -o show reservation | grep Name= || :; pgrep -a 'srun|ib_write' || :"
        )


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    # The whole root goes into the guest's memory, with its files' owners.
    root = subprocess.check_output("find . | cpio --quiet -o -H newc", shell=True, cwd=ROOT)
    (folder / "initrd").write_bytes((image() / "initrd").read_bytes() + root)
    argv = ["qemu-system-x86_64", "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"]
    argv += [
        "-machine",
        "q35",
        "-accel",
        "tcg",
        "-m",
        "2048",
        "-smp",
        "2",
        "-rtc",
        "base=2030-01-01T12:00:00",
    ]
    argv += ["-kernel", image() / "vmlinux", "-initrd", folder / "initrd"]
    argv += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check tsc=reliable norandmaps"]
    guest = Site("n1", "127.0.0.1", argv, (), folder / "console")
    try:
        guest.wait_until_up()
        guest.until("systemctl is-system-running | grep -qv 'starting\\|initializing'")
        assert guest.sh("systemctl --failed --no-legend") == "", guest.sh("journalctl --no-pager")
        guest.until('[ "$(sinfo -h -t idle -o %D)" = 2 ]')
        yield guest
    finally:
        guest.close()
        (folder / "initrd").unlink()


@pytest.fixture
def site(booted):
    """pytest shows the journal with a failure."""
    yield booted
    print(booted.run("journalctl", "--no-pager", "--cursor-file=/run/cursor", "--lines=80").output)


def test_the_guest_boots_without_a_network_and_no_timer_is_on(site):
    assert site.sh("ls /sys/class/net") == "lo"
    assert site.sh("systemctl list-timers --no-legend 'slurm-gate*'") == ""


def test_acs_is_cleared_at_boot_before_slurmd_starts_and_the_unit_can_run_again(site):
    assert any(line.startswith("cleared 0000:12:00.0 ") for line in site.journal("slurm-gate-acs"))
    ended = int(site.show("slurm-gate-acs", "ExecMainExitTimestampMonotonic"))
    assert 0 < ended < int(site.show("slurmd", "ExecMainStartTimestampMonotonic"))
    site.sh("systemctl start slurm-gate-acs")
    assert any(line.startswith("Nothing to clear: none of") for line in site.journal("slurm-gate-acs"))


def test_a_sweep_that_is_stopped_leaves_the_drain_and_no_fence_or_job(site):
    reason = site.drain_and_repair()
    site.sh(f"touch /run/hold; systemctl start --no-block {NIGHTLY}")
    try:
        site.until(f"[ -e /run/held ] || [ $(systemctl is-active {NIGHTLY}) != activating ]")
        assert "ReservationName=gate-sweep-pcie.width-n2" in site.leftovers()
        site.sh(f"systemctl stop {NIGHTLY}")
        assert "Reservation" not in site.leftovers()
        assert site.sh("squeue -h -t pending,running") == ""
        site.until('[ -z "$(squeue -h)" ]')  # the epilogs
        assert (site.leftovers(), site.reason()) == ("", reason)
    finally:
        site.sh("rm -f /run/hold /run/held")
    assert site.show(NIGHTLY, "ActiveState") == "inactive"


def test_the_minutely_timer_resumes_the_repaired_node(site):
    site.sh(f"systemctl enable --now {NIGHTLY}.timer {MINUTELY}.timer")
    site.until(f"journalctl -q -u {MINUTELY} | grep .")
    site.until(f"[ $(systemctl is-active {MINUTELY}) != activating ]")
    assert "resumed   n2: pcie.width proven gone, tested with n1" in site.journal(MINUTELY)
    assert site.reason() == ""


def test_the_units_have_honoured_the_defaults_file(site):
    assert site.sh("ls /srv/n1/state/fleet.db; [ ! -e /var/lib/slurm-gate/fleet.db ]")


def test_a_minute_without_work_writes_nothing_to_the_journal(site):
    before = site.journal(MINUTELY)
    assert site.next_run(MINUTELY) == "success"
    # Each tenth minute has a sweep, which says one line.
    news = site.journal(MINUTELY)[len(before) :]
    assert [line.partition(" (")[0] for line in news] in ([], ["nothing to test"])


def test_a_failure_is_in_the_journal_and_the_next_minute_ends_it(site):
    site.sh("cp /srv/gate.toml /run; echo 'no_such_key = 1' >>/srv/gate.toml")
    result = site.next_run(MINUTELY)
    site.sh("cp /run/gate.toml /srv")
    assert result == "exit-code"
    assert any("no_such_key" in line for line in site.journal(MINUTELY))
    assert site.next_run(MINUTELY) == "success"
    assert site.sh("systemctl --failed --no-legend") == ""


def test_the_nightly_timer_starts_a_patrol_at_two(site):
    site.sh("systemctl stop 'slurm-gate-sweep*'")  # as the manual has it for an upgrade
    assert site.sh("systemctl list-timers --no-legend 'slurm-gate*'") == ""
    site.sh(f"systemctl start {NIGHTLY}.timer; date -s '2030-01-02 01:59:55'")
    site.until(f"journalctl -q -u {NIGHTLY} --since=02:00 | grep -E 'Finished|Failed'")
    assert site.show(f"{NIGHTLY}.timer", "LastTriggerUSec").startswith("Wed 2030-01-02 02:0")
    assert "passed    n[1-2]" in "\n".join(site.journal(NIGHTLY))
    assert site.show(NIGHTLY, "Result") == "success"


def test_removal_stops_the_timers_and_a_running_sweep(site):
    reason = site.drain_and_repair()
    site.sh(f"touch /run/hold; systemctl start --no-block {NIGHTLY}")
    site.until(f"[ -e /run/held ] || [ $(systemctl is-active {NIGHTLY}) != activating ]")
    assert "ReservationName=gate-sweep-pcie.width-n2" in site.leftovers()
    site.sh("dpkg --remove slurm-gate")
    site.until('[ -z "$(squeue -h)" ]')
    assert (site.leftovers(), site.reason()) == ("", reason)
    assert site.sh("systemctl list-units --no-legend 'slurm-gate*'") == ""
