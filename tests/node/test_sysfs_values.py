"""What the kernel prints is read back, and anything else is "not known"."""

import math

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gate.model.facts import Function, Port
from gate.node import pci, rdma
from gate.node.source import Source
from tests.lab import formats

examples = settings(max_examples=80, deadline=None, derandomize=True)
PIECES = [
    "4",
    "5",
    "16",
    "-1",
    "0",
    ".",
    "nan",
    "inf",
    "1e999",
    "²",
    " GT/s",
    " Gb/sec (",
    "X",
    ": ",
    ")",
    "\0",
    "\n",
]
junk = st.binary(max_size=20) | st.lists(st.sampled_from(PIECES), max_size=6).map(
    lambda p: "".join(p).encode()
)


class Files(Source):
    """Serves files by their last name."""

    def __init__(self, default=None, **files):
        super().__init__("/nonexistent")
        self.default, self.files = default, files

    def data(self, path, size=None):
        name = path.rpartition("/")[2]
        return f"{self.files[name]}\n".encode() if name in self.files else self.default


def function(source):
    return pci.probe(source, Function("0000:01:00.0", "", ("0000:01:00.0",)), True, True)


def port(source):
    return rdma.read_port(source, Port("mlx5_0", 1, None, None), False)


@given(st.sampled_from(sorted(formats.LANE_NAMES)), st.sampled_from([1, 2, 4, 8, 12]))
def test_every_rate_is_read_back(lane, lanes):
    assert rdma.parse_rate(formats.rate(lane * lanes, lanes)) == (lane * lanes, lanes)


@pytest.mark.parametrize(
    ("text", "speed"),
    [
        ("2.5 GT/s PCIe", 2.5),
        ("64.0 GT/s PCIe", 64),
        ("8 GT/s", 8),
        ("Unknown", None),
        ("Unknown speed", None),
    ],
)
def test_old_and_new_spellings_of_a_speed(text, speed):
    assert function(Files(current_link_speed=text)).speed == speed


def test_the_kernels_unknown_width_and_an_old_rate():
    assert function(Files(max_link_width=255)).max_width is None
    assert rdma.parse_rate("10 Gb/sec (4X)") == (10, 4)


@examples
@given(junk)
def test_junk_is_no_link_figure(content):
    read = function(Files(content))
    assert {read.speed, read.max_speed} <= {None, *formats.SPEED_CODES}
    assert {read.width, read.max_width} <= {None, 0, 1, 2, 4, 8, 12, 16, 32}


@examples
@given(junk)
@example(b"nan Gb/sec (4X NDR)")
@example(b"inf Gb/sec (4X NDR)")
@example(b"-1 Gb/sec (4X NDR)")
@example(b"400 Gb/sec (-1X NDR)")
def test_junk_is_no_rate(content):
    read = port(Files(content, state="4: ACTIVE"))
    assert read.rate is None or (0 < read.rate < math.inf and read.lanes > 0)


@pytest.mark.parametrize("text", ["0: <unknown>", "9: <unknown>", "LinkUp", "4: ACTIVE", ""])
def test_a_physical_state_that_is_not_the_kernels_is_unknown(text):
    assert port(Files(phys_state=text)).physical is None
