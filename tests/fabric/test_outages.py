"""Which lost links of one switch make an outage."""

import pytest

from gate.fabric.outages import LostLink, find_outages

HOUR = 3600


def seen(node, at, back=60, times=1):
    return LostLink(node, "0", at, at, at, at + back, times)


def in_job(node, start, end, times=1):
    return LostLink(node, "0", start, end, start, end, times)


def nodes(links, size=32):
    return [sorted(link.node for link in outage.links) for outage in find_outages(links, size, 3, 900)]


@pytest.mark.parametrize(
    ("links", "size", "expected"),
    [
        ([seen("a", 0), seen("b", 300), seen("c", 800)], 32, [["a", "b", "c"]]),
        ([seen("a", 0), seen("b", 800), seen("c", 1600)], 32, []),
        ([seen("a", 0), seen("a", 100), seen("a", 200), seen("b", 0)], 32, []),
        ([seen("a", 0), seen("b", 0)], 2, [["a", "b"]]),
        ([seen("a", 0)], 1, []),
        ([seen(node, at) for at in (0, 5 * HOUR) for node in "abc"], 32, [["a", "b", "c"]] * 2),
    ],
)
def test_it_takes_enough_nodes_close_together(links, size, expected):
    assert nodes(links, size) == expected


def test_losses_that_only_long_jobs_date_take_half_of_the_switch():
    links = [in_job(node, 0, 100 * HOUR) for node in "abc"]
    assert (nodes(links, 32), nodes(links, 6)) == ([], [["a", "b", "c"]])


def test_a_long_jobs_loss_joins_an_outage_unless_it_lost_the_link_more_often():
    links = [
        *(seen(node, HOUR) for node in "abc"),
        in_job("d", 0, 9 * HOUR),
        in_job("e", 0, 9 * HOUR, times=4),
    ]
    assert nodes(links) == [["a", "b", "c", "d"]]
