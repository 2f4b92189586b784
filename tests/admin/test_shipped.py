"""gate files"""

import os
import subprocess
from pathlib import Path

import pytest

from gate.cli.main import main
from tests.lab.slurm import write_script

CHECKOUT = Path(__file__).parents[2]


def names(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_everything_is_written_with_this_sites_paths(tmp_path):
    slurm, units, rules, commands = (tmp_path / name for name in ("slurm", "units", "rules", "bin"))
    write_script(commands / "gate-prolog", "echo found")
    before = os.umask(0o077)
    try:
        assert main(["files", str(slurm), f"--units={units}", f"--alerts={rules}", f"--bin={commands}"]) == 0
    finally:
        os.umask(before)

    assert names(slurm) == names(CHECKOUT / "slurm") - {"slurm.conf"} | {"slurm-gate.conf"}
    assert names(units) == names(CHECKOUT / "packaging/systemd")
    assert (rules / "slurm-gate-alerts.yml").read_text() == (CHECKOUT / "conf/alerts.yml").read_text()
    assert f"\nProlog={slurm}/prolog.d/*\n" in (slurm / "slurm-gate.conf").read_text()
    assert all(f"{{GATE_BIN:-{commands}}}/" in unit.read_text() for unit in units.glob("*.service"))
    assert (slurm / "slurm-gate.conf").stat().st_mode & 0o777 == 0o644
    env = {"GATE_DEFAULTS": "/nonexistent"}
    assert subprocess.check_output([slurm / "prolog.d/50-slurm-gate"], env=env, text=True) == "found\n"


def test_a_sites_own_files_are_kept_unless_forced(tmp_path, capsys):
    for name in ("slurm.conf", "healthcheck"):
        (tmp_path / name).write_text("the site's")
    assert main(["files", str(tmp_path)]) == 2
    assert f"{tmp_path}/healthcheck exists and differs" in capsys.readouterr().err
    assert names(tmp_path) == {"slurm.conf", "healthcheck"}

    assert main(["files", str(tmp_path), "--force"]) == main(["files", str(tmp_path)]) == 0
    assert (tmp_path / "slurm.conf").read_text() == "the site's"
    assert "gate-healthcheck" in (tmp_path / "healthcheck").read_text()


@pytest.mark.parametrize(
    ("argv", "complaint"),
    [([], "name a folder"), (["a b"], "letters, digits"), (["x", "--bin=/$(y)"], "letters, digits")],
)
def test_what_cannot_work_is_refused(tmp_path, monkeypatch, capsys, argv, complaint):
    monkeypatch.chdir(tmp_path)
    assert main(["files", *argv]) == 2
    assert complaint in capsys.readouterr().err and not names(tmp_path)
