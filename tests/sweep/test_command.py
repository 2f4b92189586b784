"""gate-sweep, as far as it goes without Slurm."""

import json

import pytest

from gate.cli.sweep import main


@pytest.mark.parametrize("order", [["blame", "{}", "--json"], ["--json", "blame", "{}"]])
def test_blame_reads_a_table(tmp_path, capsys, order):
    rows = (f"n{a},n{b},{40 if a == 0 else 100}" for a in range(9) for b in range(a + 1, 9))
    (tmp_path / "figures.csv").write_text("\n".join(["a,b,value", *rows]))
    assert main([word.format(tmp_path / "figures.csv") for word in order]) == 0
    assert [each["node"] for each in json.loads(capsys.readouterr().out)["blamed"]] == ["n0"]


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (["--nodes", "n[1-"], "is not a node set"),
        (["--nodes", ""], "is not a node set"),
        (["--dry-run"], "scontrol is not in"),
        (["blame", "absent.csv"], "absent.csv"),
    ],
)
def test_what_cannot_run_says_why(tmp_path, capsys, argv, words):
    (tmp_path / "gate.toml").write_text(f'slurm_bin = "{tmp_path}"')
    assert main([*argv, "--config", str(tmp_path / "gate.toml"), "--state-dir", str(tmp_path)]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("argv", [["--after-reset"], ["--dry-run", "release", "n1"]])
def test_flags_that_would_do_nothing_are_refused(argv):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
