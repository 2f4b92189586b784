"""The commands of docs/tutorial.md. "python3 -m tests.lab.tutorial HEADING" prints those below a heading."""

import re
import sys
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/tutorial.md"


def commands():
    """The shell blocks below each heading that has any, in the page's order."""
    _, *parts = re.split(r"^##+ (.*)\n", PAGE.read_text(), flags=re.M)
    blocks = ("".join(re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S)) for text in parts[1::2])
    return {heading: script for heading, script in zip(parts[::2], blocks) if script}


if __name__ == "__main__":
    print(commands()[sys.argv[1]])
