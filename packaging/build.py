"""Builds the deb or the rpm of this checkout, and prints its path."""

from __future__ import annotations

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from email.utils import formatdate
from pathlib import Path
from string import Template

from stage import CHECKOUT, stage, write

from gate import __version__

HERE = Path(__file__).resolve().parent
# RHEL 9's.
RPM_MODULES, RPM_BYTECODE = "usr/lib/python3.9/site-packages", "cpython-39"


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", "-C", CHECKOUT, *arguments], text=True).strip()


def filled(name: str, **values: object) -> str:
    return Template((HERE / name).read_text()).safe_substitute(values)


def deb(work: Path, folder: Path, when: int, **about: str) -> Path:
    stage(work, "usr/lib/python3/dist-packages", "lib/systemd/system", "usr/share/zsh/vendor-completions")
    documents = work / "usr/share/doc/slurm-gate"
    write(documents / "copyright", filled("deb/copyright"))
    write(documents / "changelog.Debian.gz", filled("deb/changelog", date=formatdate(when), **about))
    contents = {
        path.relative_to(work): path.read_bytes() for path in sorted(work.rglob("*")) if path.is_file()
    }
    sums = [f"{hashlib.md5(data).hexdigest()}  {path}\n" for path, data in contents.items()]
    write(work / "DEBIAN/md5sums", "".join(line for line in sums if "  etc/" not in line))
    size = sum(len(data) // 1024 + 1 for data in contents.values())
    for name in ("control", "conffiles", "postinst", "prerm", "postrm"):
        write(work / "DEBIAN" / name, filled(f"deb/{name}", size=size, **about))
    work.chmod(0o755)
    package = folder / "slurm-gate_{version}-{release}_all.deb".format(**about)
    subprocess.run(
        ["dpkg-deb", "--root-owner-group", "--build", work, package], check=True, stdout=sys.stderr
    )
    return package


def _bytecode(root: Path) -> str:
    """The package owns what %post compiles, so that it goes with the package."""
    sources = sorted(path.relative_to(root) for path in (root / RPM_MODULES).rglob("*.py"))
    folders = dict.fromkeys(
        f"%ghost %dir %attr(755,root,root) /{path.parent}/__pycache__" for path in sources
    )
    compiled = [
        f"%ghost %attr(644,root,root) /{path.parent}/__pycache__/{path.stem}.{RPM_BYTECODE}.pyc"
        for path in sources
    ]
    return "\n".join([*folders, *compiled])


def rpm(work: Path, folder: Path, when: int, **about: str) -> Path:
    root = work / "stage"
    stage(root, RPM_MODULES, "usr/lib/systemd/system", "usr/share/zsh/site-functions")
    write(root / "usr/share/licenses/slurm-gate/LICENSE", (CHECKOUT / "LICENSE").read_bytes())
    date = time.strftime("%a %b %d %Y", time.gmtime(when))
    spec = filled(
        "rpm/slurm-gate.spec", stage=root, modules=RPM_MODULES, bytecode=_bytecode(root), date=date, **about
    )
    write(work / "slurm-gate.spec", spec)
    name = "slurm-gate-{version}-{release}.el9.noarch.rpm".format(**about)
    macros = {
        "_topdir": work,
        "_tmppath": work,
        "_dbpath": work / "db",
        "_rpmdir": folder,
        "_rpmfilename": name,
    }
    defines = [f"--define={macro} {value}" for macro, value in macros.items()]
    subprocess.run(
        ["rpmbuild", "--quiet", "-bb", *defines, work / "slurm-gate.spec"], check=True, stdout=sys.stderr
    )
    return folder / name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("deb", "rpm"))
    parser.add_argument("--to", type=Path, default=CHECKOUT / "dist", help="the folder (default: dist)")
    parser.add_argument(
        "--release", help="default: the number of commits, so that a later build is an upgrade"
    )
    arguments = parser.parse_args()
    when, packager = git("log", "-1", "--format=%ct %an <%ae>").split(" ", 1)
    os.environ["SOURCE_DATE_EPOCH"] = when
    arguments.to.mkdir(parents=True, exist_ok=True)
    about = {
        "version": __version__,
        "release": arguments.release or git("rev-list", "--count", "HEAD"),
        "packager": os.environ.get("PACKAGER", packager),
        "commit": git("rev-parse", "--short", "HEAD"),
    }
    build = deb if arguments.kind == "deb" else rpm
    with tempfile.TemporaryDirectory() as work:
        print(build(Path(work), arguments.to.resolve(), int(when), **about))


if __name__ == "__main__":
    main()
