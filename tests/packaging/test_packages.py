"""The deb, the rpm and the wheel. "make test-install" installs and uses them."""

import gzip
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gate.cli.main import COMMANDS

pytestmark = pytest.mark.system

CHECKOUT = Path(__file__).parents[2]
HOOKS = ("gate-prolog", "gate-epilog", "gate-healthcheck")


def run(*argv, **how):
    done = subprocess.run([str(word) for word in argv], capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(kind, folder):
    return run(sys.executable, CHECKOUT / "packaging/build.py", kind, "--to", folder).strip()


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    return build("deb", tmp_path_factory.mktemp("deb"))


@pytest.fixture(scope="module")
def root(deb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    run("dpkg-deb", "--raw-extract", deb, folder / "deb")
    return folder / "deb"


def test_lintian_accepts_the_deb(deb):
    run("lintian", "--allow-root", "--fail-on", "error,warning", deb)


def test_only_the_config_lands_in_etc_and_upgrades_keep_it(root):
    in_etc = [f"/{path.relative_to(root)}" for path in (root / "etc").rglob("*") if not path.is_dir()]
    assert in_etc == (root / "DEBIAN/conffiles").read_text().split() == ["/etc/slurm-gate/gate.toml"]


def test_the_whole_manual_is_packaged(root):
    def pages(folder):
        return {path.relative_to(folder) for path in (folder / "docs").rglob("*.md")}

    assert Path("docs/recipes/upgrade.md") in pages(root / "usr/share/doc/slurm-gate") == pages(CHECKOUT)


def test_the_packaged_code_finds_its_files(root, tmp_path):
    modules = root / "usr/lib/python3/dist-packages"
    code = "import gate.cli.main as m; print(m.__file__); m.main(['files', 'out', '--units=out', '--alerts=out'])"
    written = run(sys.executable, "-B", "-c", code, cwd=tmp_path, env={"PYTHONPATH": str(modules)})
    assert written.startswith(str(modules))
    assert {"healthcheck", "slurm-gate-sweep.timer", "slurm-gate-alerts.yml"} < {
        p.name for p in tmp_path.glob("out/*")
    }


@pytest.mark.parametrize("hook", HOOKS)
def test_a_hook_starts_isolated_and_imports_only_its_entry(root, hook):
    first, *rest = (root / "usr/bin" / hook).read_text().splitlines()
    assert first == "#!/usr/bin/python3 -I"
    assert [line.split()[1] for line in rest if "import" in line] == ["sys", "gate.hooks.entry"]


def test_each_command_has_a_man_page_and_completes(root):
    pages = {
        path.name: gzip.decompress(path.read_bytes()).decode() for path in root.glob("usr/share/man/man1/*")
    }
    assert set(pages) == {f"{path.name}.1.gz" for path in root.glob("usr/bin/*")}
    assert all(f"gate {command}" in pages["gate.1.gz"] for command in COMMANDS)
    script = """. "$0"; COMP_WORDS=(gate doc) COMP_CWORD=1
        $(complete -p gate | sed 's/.*-F //'); echo "${COMPREPLY[@]}" """
    assert run("bash", "-c", script, root / "usr/share/bash-completion/completions/gate") == "doctor\n"


def test_rpmlint_accepts_the_rpm_and_upgrades_keep_its_config(tmp_path):
    rpm = build("rpm", tmp_path)
    run("rpmlint", "--strict", "--config", CHECKOUT / "packaging/rpm/rpmlint.toml", rpm)
    listing = run(
        "rpm", f"--dbpath={tmp_path}", "-qp", "--queryformat=[%{FILEFLAGS:fflags} %{FILENAMES}\n]", rpm
    )
    assert [line for line in listing.splitlines() if " /etc/" in line and "." in line] == [
        "cn /etc/slurm-gate/gate.toml"
    ]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    source = tmp_path / "source"
    bytecode = shutil.ignore_patterns("__pycache__")
    for name in ("gate", "slurm", "conf", "packaging"):
        shutil.copytree(CHECKOUT / name, source / name, symlinks=True, ignore=bytecode)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    shutil.copytree(source / "gate", tmp_path / "expected/gate")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = (path for path in (tmp_path / "expected").rglob("*") if path.is_file())
    assert held == {str(path.relative_to(tmp_path / "expected")) for path in files}
    assert "gate/shipped/slurm/prolog.d/50-slurm-gate" in held
