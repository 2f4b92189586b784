import pytest

from tests.lab import demo

pytestmark = pytest.mark.slurm


def test_the_demo_shows_what_it_tells(capsys):
    demo.main()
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
    ]:
        assert text in rest
        rest = rest.partition(text)[2]
