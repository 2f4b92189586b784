import pytest

from tests.lab.sample_fleet import HOUR, RAILS


def marked(document, mark):
    return [(cell["node"], cell["rail"]) for cell in document["cells"] if cell[mark]]


@pytest.mark.parametrize(
    ("course", "falling", "low"),
    [
        ([388, 384, 379, 374, 369, 364], True, False),
        ([250, 250, 250], True, True),
        ([250], False, True),
        ([250, 392, 392], False, False),
        ([380, 370, 340, 300, 392], False, False),
    ],
)
def test_a_course(sample, course, falling, low):
    sample.rails["gpu07", 2] = course
    sample.patrol(10)
    document = sample.save().json("--rails")
    assert marked(document, "falling") == [("gpu07", "2")] * falling
    assert marked(document, "low") == [("gpu07", "2")] * low


def test_noisy_figures_are_no_decline(sample):
    sample.patrol(10, noise=25)
    assert marked(sample.save().json("--rails"), "falling") == []


def test_a_whole_rail_that_falls(sample):
    sample.rails.update({(node, 4): [385, 378, 370, 365, 362] for node in sample.nodes})
    sample.patrol(10)
    assert [rail["rail"] for rail in sample.save().json("--rails")["rails"] if rail["falling"]] == ["4"]


def test_a_small_sweep_adds_to_the_last_patrol(sample):
    sample.patrol(2)
    sample.add("sweeps", 3, "nodes", sample.now - HOUR, sample.now, None)
    sample.add("rails", "gpu01", "0", 3, sample.now, "blamed", None, 360)
    document = sample.save().json("--rails")
    assert (document["sweep"]["id"], len(marked(document, "in_last_sweep"))) == (2, 40 * RAILS)
    assert marked(document, "low") == [("gpu01", "0")]
    assert "*-" in sample.report("--rails").out


def test_a_large_fleet_shows_what_stands_out(sample):
    sample.rails["gpu40", 0] = [200]
    sample.patrol(1)
    short, full = sample.save().report("--rails").out, sample.report("--rails", "--all").out
    assert "gpu40" in short and "gpu39" not in short and "gpu39" in full


def test_no_sweep_yet(sample):
    assert sample.save().report("--rails") == (0, "No sweep is known to have measured a rail.\n", "")
