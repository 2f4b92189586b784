import pytest

from tests.lab import demo

pytestmark = pytest.mark.slurm


def test_the_demo_shows_what_it_tells(capsys):
    """Its last chapter is test_repair_loop."""
    demo.small_cluster()
    rest = capsys.readouterr().out
    for text in [
        "the script ran on n[1-2]",
        "made 0 calls to Slurm",
        "n2 gate:pcie.width",
        "the script ran on n[",
        "gate history",
        "symbol_error",
        "gate-report",
        "pcie.width",
        "link.errors",
        "resumed   n2",
        "failed    n3: bandwidth on rail 1: 190 Gb/s",
        "resumed   n3",
        "n[1-4] idle",
        "fabric.crossed n3",
        "Swap the cables at leaf-u0-r1 port 3 and leaf-u0-r0 port 3",
    ]:
        assert text in rest
        rest = rest.partition(text)[2]
