"""Which GPU of a job is unlike its peers."""

import pytest

from tests.lab.sample_fleet import HOUR, gpu_usage, window
from tests.lab.slow_jobs import JobFleet, gpu, healthcheck

NODES = ("gpu01", "gpu02")
ODD = "gpu02 0000:43:00.0"


def report(sample, one=(), node=(), every=(), **flags):
    """The changes are those of one GPU, of its whole node, and of every GPU."""
    for name in NODES:
        own = {**dict(every), **dict(node if name == "gpu02" else ())}
        gpus = [gpu_usage(n, **{**own, **dict(one if (name, n) == ("gpu02", 3) else ())}) for n in range(8)]
        sample.record(name, HOUR, "epilog", job="7", window=window(sample.now, gpus=gpus, **flags))
    return sample.save().json("--job", "7")


def named(document):
    return [each for each in document["conclusions"] if each["kind"] == "gpu"]


@pytest.mark.parametrize(
    ("one", "weight", "words"),
    [
        (
            {"thermal": 2160, "clock": 1400, "temperature": 89},
            "strong",
            "throttled by heat: for 30% of 2h, against 0%; it ran at 1400 MHz, against 1840; it reached 89 C",
        ),
        ({"slowed": 2}, "strong", "slowed by its hardware: at 2 of 25 health checks"),
        ({"power_limit": 400, "clock": 1300}, "strong", "set to a lower power limit: 400 W, against 700"),
        ({"power": 7200, "clock": 1700}, "likely", "throttled by power: for 100% of 2h, against 75%"),
        ({"clock": 1200}, "likely", "at a lower clock: it ran at 1200 MHz"),
        ({"temperature": 86}, "possible", "hotter: it reached 86 C, against 70"),
        ({"errors": {"replay": 48000}}, "likely", "with NVLink errors: replay +48k"),
        ({"errors": {"recovery": 1}}, "strong", "recovery +1"),
    ],
)
def test_the_gpu_that_is_unlike_its_peers_is_named(sample, one, weight, words):
    [cause] = named(report(sample, one))
    assert (cause["weight"], cause["nodes"]) == (weight, "gpu02")
    assert ODD in cause["text"] and words in cause["text"]


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"every": {"power": 7200, "power_limit": 500, "clock": 1400}},
        {"one": {"power": 7200}},
        {"one": {"busy": 1, "clock": 345, "power": 0}},
        {"one": {"thermal": 20}},
        {"node": {"model": "A100", "clock": 1410, "power_limit": 400}},
        {"every": {"errors": {"replay": 500}}},
    ],
    ids=["usual", "all-capped", "capped-at-full-clock", "idle", "a-moment", "another-model", "all-replay"],
)
def test_what_is_normal_under_load(sample, how):
    document = report(sample, **how)
    assert named(document) == []
    assert "the GPUs' throttled time on gpu[01-02]" in document["looked_at"]


def test_a_slow_node_is_one_line(sample):
    [cause] = named(report(sample, node={"clock": 1200}))
    assert cause["text"].startswith("Several GPUs on gpu02, at a lower clock.") and len(cause["folded"]) == 8


def test_heat_is_a_cause_even_if_all_share_it(sample):
    [cause] = named(report(sample, every={"thermal": 3600}))
    assert (cause["weight"], cause["nodes"]) == ("likely", "gpu[01-02]")


def test_on_a_shared_node_the_gpu_may_be_another_jobs(sample):
    [cause] = named(report(sample, {"thermal": 3600}, whole_node=False))
    assert cause["weight"] == "possible" and "another job's" in cause["text"]


def test_what_could_not_be_seen(sample):
    once = [gpu_usage(n, readings=1, busy=1, seconds=0, throttled={}, nvlink_errors={}) for n in range(8)]
    sample.record("gpu01", HOUR, "epilog", job="7", window=window(sample.now, gpus=once))
    sample.record("gpu02", HOUR, "epilog", job="7", window=window(sample.now, gpus=[]))
    assert set(sample.save().json("--job", "7")["not_looked_at"]) >= {
        "the GPUs' throttled time on gpu01: only one health check ran during the job",
        "the GPUs' clocks and throttling on gpu02: no health check read them during the job",
    }


def test_the_view_shows_the_gpus_figures(sample):
    document = report(sample, {"thermal": 2160, "clock": 1400, "temperature": 89})
    assert document["gpus"]["gpu02"][3]["throttled"]["thermal"] == 2160
    line = "16 GPUs: 1400 to 1870 MHz at work, 62 to 89 C at the most, throttled by power for 75% of the time"
    assert f"{line}, by heat for 0% to 30%." in " ".join(sample.report("--job", "7").out.split())
    assert f"{ODD} 25 1400 89 700 75% 30% 3" in " ".join(sample.report("--job", "7", "--all").out.split())


def test_from_the_health_checks_of_a_running_job_to_its_conclusion(tmp_path, monkeypatch):
    fleet = JobFleet(tmp_path, monkeypatch)
    with fleet.busy_job() as nodes:
        for turn in range(3):
            for node in nodes:
                usage = {gpu(n): {"busy": True, "clock": 1800, "counters": {"thermal": 0}} for n in range(2)}
                if node.name == "n2":
                    usage[gpu(1)]["counters"]["thermal"] = turn * 120 * 10**9
                node.record_facts("nvml-usage", usage)
                node.wait(300)
                healthcheck(node)
        running = fleet.json()
    for document in (running, fleet.json()):
        [cause] = named(document)
        assert f"n2 {gpu(1)}, throttled by heat: for 40% of 10m, against 0%" in cause["text"]
    assert running["running"] and fleet.slurm.drained() == {}
