"""What the kernel has named shows in the reports, and a hot module is not answered with its cable."""

from tests.lab.sample_fleet import HOUR, nic, on_rail, port, window

WORDS, COOLING = "Cable error, High Temperature", "Check the cooling of the adapter and its module"


def job_report(sample, ports, *log):
    entries = [{"kind": kind, "device": at, "code": 0, "count": 2, "words": words} for kind, at, words in log]
    sample.record(
        "gpu02", HOUR, "epilog", job="7", window=window(sample.now - HOUR, ports=ports, log=entries)
    )
    return [(each["kind"], each["text"]) for each in sample.save().json("--job", "7")["conclusions"]]


def test_a_jobs_report_puts_the_hot_module_first_and_keeps_the_advice_for_another_link(sample):
    ports = [port(3, link_downed=1), port(4, link_downed=1)]
    assert job_report(sample, ports, ("hot-module", nic(3), WORDS)) == [
        ("kernel", f'The kernel logged: gpu02 rail 3 (mlx5_3), "{WORDS}" (2 messages). {COOLING}.'),
        ("link", "This link: gpu02 rail 3 (mlx5_3), went down 1 time."),
        ("link", "This link: gpu02 rail 4 (mlx5_4), went down 1 time. Reseat or replace its cable."),
    ]


def test_a_message_about_a_gpu_is_a_cause_over_a_clean_network(sample):
    ((kind, text),) = job_report(sample, [], ("iommu", "0000:13:00.0", "IO_PAGE_FAULT"))
    assert kind == "kernel"
    assert 'gpu02 (0000:13:00.0), "IO_PAGE_FAULT"' in text


def test_a_drained_nodes_repair_follows_the_cause(sample):
    sample.drain(
        "gpu02", HOUR, [on_rail("link.state", 3, "DOWN", "ACTIVE", cause="hot-module", logged=WORDS)]
    )
    assert sample.save().json()["nodes"][0]["next"] == COOLING
    (node,) = sample.json("gpu02")["nodes"]
    assert (node["repair"][0], node["findings"][0]["logged"]) == (COOLING, WORDS)
    assert not any("Reseat" in step for step in node["repair"])
