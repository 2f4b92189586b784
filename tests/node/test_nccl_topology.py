"""NCCL's topology file."""

from itertools import combinations, count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.model.errors import GateError
from gate.model.topology import path_class
from gate.node.nccl_topology import SIZE_LIMIT, read_topology_file

SAMPLE = """<system version="1">
  <cpu numaid="0"><pci busid="ffff:ff:01.0"><pci busid="0000:1a:00.0"/><pci busid="0000:1b:00.0"/></pci></cpu>
</system>
"""
# A device is None, and a switch the list of what hangs on it.
trees = st.recursive(st.none(), lambda below: st.lists(below, min_size=1, max_size=3), max_leaves=6)
examples = settings(max_examples=60, deadline=None, derandomize=True)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("topology") / "topo.xml"

    def layout(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_topology_file(str(path))

    return layout


@examples
@given(st.lists(st.lists(trees, min_size=1, max_size=2), min_size=1, max_size=2))
def test_the_path_classes_follow_the_nesting(read, cpus):
    numbers, above = count(), {}

    def element(tree, parents):
        address = f"{next(numbers):04x}:00:00.0"
        if tree is None:
            above[address] = parents
        return f'<pci busid="{address}">{"".join(element(each, (*parents, address)) for each in tree or ())}</pci>'

    body = "".join(
        f'<cpu numaid="{n}">{"".join(element(t, (n,)) for t in cpu)}</cpu>' for n, cpu in enumerate(cpus)
    )
    layout = read(f"<system>{body}</system>")
    assert layout.keys() == above.keys()
    for a, b in combinations(above, 2):
        if len(above[a]) > 1 and above[a][:2] == above[b][:2]:
            expected = "PIX" if above[a] == above[b] else "PXB"
        else:
            expected = "NODE" if above[a][0] == above[b][0] else "SYS"
        assert path_class(layout[a], layout[b]) == expected


@examples
@given(st.integers(0, len(SAMPLE)), st.integers(0, 12), st.binary(max_size=4))
def test_a_damaged_file_gives_a_layout_or_an_error_with_its_name(read, start, length, junk):
    try:
        assert read(SAMPLE[:start].encode() + junk + SAMPLE[start + length :].encode())
    except GateError as error:
        assert "topo.xml: " in str(error)


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("0000:1a", "00000000:1A"),
        SAMPLE.replace("0000:", ""),
    ],
    ids=["BOM", "UTF-16", "CRLF", "nvidia-smi", "lspci"],
)
def test_a_file_as_people_save_it_means_the_same(read, saved):
    assert read(saved) == read(SAMPLE)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not a readable NCCL topology file"),
        ("<graphs/>", "no <pci> device"),
        (SAMPLE.replace("0000:1a:00.0", "gpu0"), "'gpu0' is not a PCI address"),
        (SAMPLE + " " * SIZE_LIMIT, "larger than"),
        ("<cpu>" + '<pci busid="0000:01:00.0">' * 5000 + "</pci>" * 5000 + "</cpu>", "no <pci> device"),
    ],
    ids=["empty", "other", "address", "huge", "deep"],
)
def test_a_file_that_is_no_topology(read, content, cause):
    with pytest.raises(GateError, match=cause):
        read(content)
