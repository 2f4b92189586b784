"""The gate as a site has it: from a wheel, in a virtual environment of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def install(folder):
    """Returns the folder of the commands. Builds from a copy, so that the checkout stays clean."""
    names = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=CHECKOUT, text=True)
    for name in names.splitlines():
        if (CHECKOUT / name).exists():
            (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / "source" / name, follow_symlinks=False)
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    pip = [folder / "venv/bin/pip", "install", "--quiet", folder / "source"]
    subprocess.run(pip, check=True, stderr=subprocess.DEVNULL)
    return folder / "venv/bin"
