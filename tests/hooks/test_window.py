"""What the epilog makes of the counters of a job's window."""

import time

import pytest

from tests.lab import faults
from tests.lab.catalogue import HEALTHY, roce_node
from tests.lab.hooked import GPU, OTHER_RAIL, RAIL, HookedFleet, job
from tests.lab.machines import gpu_node

GIGABYTE_IN_WORDS = 250_000_000


def test_a_window_records_what_moved_and_not_what_was_there(node):
    faults.bump(node, RAIL, "symbol_error", 9000)
    with node.running(seconds=90) as run:
        faults.bump(node, RAIL, "symbol_error", 2)
        faults.bump(node, RAIL, "port_xmit_data", 3 * GIGABYTE_IN_WORDS)
        faults.aer(node, GPU, "correctable", 7)
        faults.xid(node, GPU, 13)

    window = node.last["window"]
    assert (node.last["job"], node.last["verdict"], window["seconds"], window["shared"]) == (
        run.id,
        "pass",
        90,
        False,
    )
    assert [node.moved(RAIL)[key] for key in ("rail", "sent", "received")] == ["0", 3 * 10**9, 0]
    assert node.moved(RAIL)["deltas"]["symbol_error"] == 2
    assert node.moved(OTHER_RAIL)["deltas"] == {}
    assert [(each["device"], each["deltas"]) for each in window["pcie"]] == [(GPU, {"aer_correctable": 7})]
    assert window["log"] == [{"kind": "xid", "device": GPU, "code": 13, "count": 1}]
    assert node.fleet.slurm.calls == []

    shown = node.gate("history", "--job", run.id).out.splitlines()[1:]
    assert shown == [
        "  window of 90 s",
        "    mlx5_0 rail 0: sent 3.0 GB, received 0 B, symbol_error +2",
        "    mlx5_1 rail 1: sent 0 B, received 0 B",
        f"    {GPU}: aer_correctable +7",
        f"    {GPU}: Xid 13 x1",
    ]


@pytest.mark.parametrize(
    ("counter", "rise", "seconds", "drains"),
    [
        ("symbol_error", 5000, 600, True),
        ("symbol_error", 5, 1, False),  # a high rate of next to nothing
        ("symbol_error", 5000, 7 * 86400, False),  # many, but within the usual bit error rate
        ("port_rcv_errors", 500, 600, True),
        ("link_error_recovery", 30, 600, True),
        ("local_link_integrity_errors", 5, 600, True),
        ("excessive_buffer_overrun_errors", 5, 600, True),
    ],
)
def test_physical_errors_need_both_a_count_and_a_rate(node, counter, rise, seconds, drains):
    with node.running(seconds) as run:
        faults.bump(node, RAIL, counter, rise)
    if drains:
        fields = node.reason.fields
        assert (node.reason.check, fields["at"], fields["got"], fields["job"]) == (
            "link.errors",
            RAIL,
            f"{counter}+{rise}",
            run.id,
        )
    else:
        assert (node.found, node.reason) == ([], None)


def test_thresholds_come_from_the_config(node):
    node.fleet.configure("[thresholds]\nsymbol_error = { count = 3, per_hour = 1 }")
    with node.running():
        faults.bump(node, RAIL, "symbol_error", 3)
    assert node.reason.check == "link.errors"


@pytest.mark.parametrize(
    "counter",
    [
        *("port_xmit_wait", "port_xmit_discards", "np_cnp_sent", "rp_cnp_handled"),
        *(
            "rnr_nak_retry_err",
            "out_of_buffer",
            "req_cqe_error",
            "resp_cqe_error",
            "port_rcv_remote_physical_errors",
        ),
    ],
)
def test_congestion_and_what_a_job_can_cause_is_recorded_and_not_judged(node, counter):
    with node.running():
        faults.bump(node, RAIL, counter, 60000)
    assert node.moved(RAIL)["deltas"] == {counter: 60000}
    assert (node.found, node.fleet.slurm.calls) == ([], [])


def test_retries_make_a_suspect_that_stays_in_service(node):
    with node.running():
        faults.bump(node, RAIL, "local_ack_timeout_err", 10**6)
    assert (node.found, node.fleet.slurm.calls) == ([("link.retries", RAIL, "suspect")], [])


def test_fatal_aer_drains_and_names_the_hop(node):
    bridge = faults.chain(node, RAIL)[-2]
    with node.running():
        faults.aer(node, bridge, "nonfatal", 50)
    assert node.reason is None
    with node.running():
        faults.aer(node, bridge, "fatal")
    assert (node.reason.check, node.reason.fields["at"], node.reason.fields["hop"]) == (
        "pcie.aer",
        RAIL,
        bridge,
    )


def test_fatal_aer_that_only_the_kernel_log_shows_drains(node):
    with node.running():
        faults.kmsg(
            node, f"mlx5_core {RAIL}: PCIe Bus Error: severity=Uncorrected (Fatal), type=Data Link Layer", 3
        )
    assert node.reason.check == "pcie.aer"


def test_the_epilog_repeats_the_prologs_checks(node):
    with node.running() as run:
        faults.narrow(node, RAIL)
    assert (node.reason.check, node.reason.fields["by"], node.reason.fields["job"]) == (
        "pcie.width",
        "epilog",
        run.id,
    )
    assert node.fleet.slurm.requeued == []


@pytest.mark.parametrize(
    ("how", "beside", "suspect"),
    [
        ({"multi_node": True, "gpus": 4}, False, True),
        ({"multi_node": False, "gpus": 4}, False, False),
        ({"multi_node": True, "gpus": 3}, False, False),
        ({"multi_node": True, "gpus": 4}, True, False),
    ],
    ids=["whole nodes", "one node", "some GPUs", "shared"],
)
def test_a_rail_that_carried_little_is_suspect_only_in_a_job_with_whole_nodes(
    tmp_path, monkeypatch, how, beside, suspect
):
    node = HookedFleet(tmp_path, monkeypatch, machine=lambda path: gpu_node(path, gpus=4))[1]
    with node.running(**how):
        if beside:
            node.prolog()
        for rail in (OTHER_RAIL, "0000:34:00.0", "0000:44:00.0"):
            faults.bump(node, rail, "port_xmit_data", 500 * GIGABYTE_IN_WORDS)
    assert node.found == [("link.idle", RAIL, "suspect")] * suspect
    assert node.reason is None


def test_overlapping_windows_are_shared_and_their_errors_drain_once(node):
    with node.running():
        with node.running():
            faults.bump(node, RAIL, "symbol_error", 5000)
        assert (node.last["window"]["shared"], node.reason.check) == (True, "link.errors")
        node.resume()
    assert (node.last["window"]["shared"], node.reason) == (True, None)
    with node.running():
        pass
    assert not node.last["window"]["shared"]


def test_each_run_of_a_requeued_job_has_its_own_window(node):
    node.prolog(job(7, restart=0))
    faults.bump(node, RAIL, "symbol_error", 3)
    node.epilog(job(7, restart=1))  # Slurm has counted the requeue by then
    faults.bump(node, RAIL, "symbol_error", 5000)
    with node.running(id=7, restart=1):
        faults.bump(node, RAIL, "symbol_error", 4)
    runs = [(record["restart"], record["window"]["ports"][0]["deltas"]) for record in node.records]
    assert runs == [(0, {"symbol_error": 3}), (1, {"symbol_error": 4})]


def test_a_run_whose_epilog_was_lost_does_not_lend_its_snapshot(node):
    node.prolog(job(7, restart=0))
    faults.bump(node, RAIL, "symbol_error", 5000)
    with node.running(id=7, restart=1):
        pass
    assert (node.found, node.last["window"]["shared"]) == ([], False)
    assert list((node.state / "snapshots").iterdir()) == []


@pytest.mark.parametrize("damage", [None, "", '{"version": 1', '{"version": 1}'])
def test_without_a_snapshot_nothing_is_compared(node, damage):
    run = job()
    if damage is not None:
        node.prolog(run)
        next((node.state / "snapshots").iterdir()).write_text(damage)
    faults.bump(node, RAIL, "symbol_error", 5000)
    assert not node.epilog(run)
    assert (node.last["window"]["missing"], node.found) == ("no snapshot", [])


def test_a_reboot_voids_the_window(node):
    with node.running():
        faults.reboot(node)
        faults.bump(node, RAIL, "symbol_error", 5000)
    assert (node.last["window"]["missing"], node.reason) == ("rebooted", None)


def test_a_driver_reload_voids_that_ports_window(node):
    with node.running():
        folder = faults.rdma(node, RAIL)
        folder.rename(folder.with_name("mlx5_9"))
        (node.root / "sys/class/infiniband" / folder.name).unlink()
        (node.root / "sys/class/infiniband/mlx5_9").symlink_to(folder.with_name("mlx5_9"))
        faults.bump(node, RAIL, "symbol_error", 5000)
    assert (node.moved(RAIL)["reloaded"], node.moved(OTHER_RAIL)["reloaded"]) == (True, False)
    assert (node.reason, node.last["verdict"]) == (None, "warn")


@pytest.mark.parametrize(("after", "drains"), [(3, False), (4000, True)])
def test_a_counter_cleared_from_elsewhere_gives_a_lower_bound(node, after, drains):
    faults.set_counter(node, RAIL, "symbol_error", 50000)
    with node.running():
        faults.set_counter(node, RAIL, "symbol_error", after)
    assert (node.moved(RAIL)["reset"], node.moved(RAIL)["deltas"]) == (
        ["symbol_error"],
        {"symbol_error": after},
    )
    assert bool(node.reason) == drains


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [(65535, 65535, "blind"), ("N/A (no PMA)", 5000, "unreadable"), (0, "", "unreadable")],
)
def test_a_counter_that_cannot_show_a_rise_is_unknown(node, before, after, kind):
    faults.set_counter(node, RAIL, "symbol_error", before)
    with node.running() as run:
        faults.set_counter(node, RAIL, "symbol_error", after)
    assert (node.moved(RAIL)[kind], node.last["verdict"], node.reason) == (["symbol_error"], "warn", None)
    assert f"{kind}: symbol_error" in node.gate("history", "--job", run.id).out


def test_roce_counters_come_from_ethtool_and_pause_frames_do_not_drain(tmp_path, monkeypatch):
    node = HookedFleet(tmp_path, monkeypatch, machine=roce_node)[1]

    def count(errors, pauses):
        node.record_facts(
            "ethtool/ens0", {"rx_pcs_symbol_err_phy": errors, "rx_prio3_pause": pauses, "tx0_packets": pauses}
        )

    count(0, 0)
    with node.running():
        count(0, 10**9)
    assert (node.moved(RAIL)["deltas"], node.reason) == ({"rx_prio3_pause": 10**9}, None)
    with node.running():
        faults.bump(node, RAIL, "carrier_changes", 2)
    assert node.found == [("link.flap", RAIL, "suspect")]
    with node.running():
        count(5000, 10**9)
    assert node.reason.fields["got"] == "rx_pcs_symbol_err_phy+5000"


@pytest.mark.parametrize("joins", [False, True], ids=["a leg is unreadable at first", "a leg joins"])
def test_the_past_of_one_leg_of_a_bond_is_no_rise(tmp_path, monkeypatch, joins):
    node = HookedFleet(tmp_path, monkeypatch, machine=HEALTHY["bonds"])[1]
    node.fleet.configure('[levels]\n"link.state" = "warn"')
    members = node.root / "sys/class/net/bond0/bonding/slaves"
    node.record_facts("ethtool/ens0f0", {"rx_crc_errors_phy": 1})
    members.write_text("ens0f0" if joins else "ens0f0 ens0f1")
    with node.running():
        members.write_text("ens0f0 ens0f1")
        node.record_facts("ethtool/ens0f1", {"rx_crc_errors_phy": 10**6})
    assert (node.moved(RAIL)["deltas"], node.reason) == ({}, None)
    with node.running():
        node.record_facts("ethtool/ens0f1", {"rx_crc_errors_phy": 2 * 10**6})
    assert node.reason.fields["got"] == "rx_crc_errors_phy+1000000"


def lose_link(node, times=1):
    with node.running():
        faults.bump(node, RAIL, "link_downed", times)


def test_one_lost_link_makes_a_suspect_and_the_third_drains(node):
    for _ in range(2):
        lose_link(node)
        assert (node.found, node.reason) == ([("link.flap", RAIL, "suspect")], None)
    lose_link(node)
    assert (node.reason.check, node.reason.fields["got"]) == ("link.flap", "lost:3")

    faults.bump(node, RAIL, "link_downed", 9)  # the cable is changed
    node.resume()
    lose_link(node)
    assert (node.found, node.reason) == ([("link.flap", RAIL, "suspect")], None)


def test_a_lost_link_counts_once_however_many_windows_saw_it(node):
    with node.running(), node.running(), node.running(), node.running():
        faults.bump(node, RAIL, "link_downed")
    lose_link(node)
    assert (node.last["findings"][0]["observed"], node.reason) == ("lost:2", None)


def long_job(node, monkeypatch, losses, checked=True, clock=True):
    """20 days with a health check twice a day. losses gives how many came on which half day."""
    now, passed = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: now() + passed[0] * clock)
    with node.running():
        for half_day in range(40):
            faults.bump(node, RAIL, "link_downed", losses.get(half_day, 0))
            node.wait(40_000)
            passed[0] += 40_000
            if checked:
                node.healthcheck()
            assert node.reason is None


@pytest.mark.parametrize(
    ("losses", "checked", "clock", "drained"),
    [
        ({3: 1, 20: 1, 39: 1}, True, True, None),
        ({3: 2, 39: 2}, True, False, None),
        ({5: 1, 6: 2}, True, True, "lost:3"),
        ({39: 3}, False, True, None),
        ({39: 60}, False, False, "lost:4"),
    ],
)
def test_the_lost_links_of_a_long_job_drain_only_if_they_came_together(
    node, monkeypatch, losses, checked, drained, clock
):
    long_job(node, monkeypatch, losses, checked, clock)
    assert (node.reason and node.reason.fields["got"]) == drained
    assert node.found == [("link.flap", RAIL, "fail" if drained else "suspect")]


def test_a_short_job_beside_a_long_one_does_not_make_its_old_losses_new(node):
    with node.running():
        for _ in range(3):
            faults.bump(node, RAIL, "link_downed")
            node.healthcheck()
            node.wait(5 * 86400)
            node.healthcheck()
            with node.running():
                pass
    assert node.reason is None


def test_a_job_that_ends_while_a_switch_reboots_drains_nothing_until_the_grace_is_over(node):
    with node.running():
        faults.port_down(node, RAIL)
    assert (node.reason, node.found, node.fleet.slurm.calls) == (None, [("link.state", RAIL, "warn")], [])
    node.wait(601)
    node.healthcheck()
    assert node.reason.check == "link.state"


def test_lost_links_are_forgotten_after_a_while(node):
    node.fleet.configure(flap_hours=0)
    for _ in range(4):
        lose_link(node)
    assert node.reason is None


def test_errors_on_the_way_down_of_a_switch_reboot_do_not_drain(node):
    with node.running():
        faults.bump(node, RAIL, "link_downed")
        faults.bump(node, RAIL, "symbol_error", 5000)
    assert {severity for _, _, severity in node.found} == {"suspect"}
    assert node.reason is None


def test_a_cable_swap_under_a_job_that_outlasts_the_drain_does_not_drain_again(node):
    with node.running():
        with faults.port_rate(node, RAIL):
            node.healthcheck()
        faults.bump(node, RAIL, "link_downed", 5)
        faults.bump(node, OTHER_RAIL, "symbol_error", 5000)
        node.resume()
    node.healthcheck()
    assert node.reason is None
