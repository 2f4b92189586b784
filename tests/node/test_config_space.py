"""The walk along the extended capabilities ends, and tells "no ACS" from "cannot tell"."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.model.facts import NO_ACS
from gate.node.config_space import acs_control, fell_off_bus

ACS = 0x000D
offsets = st.lists(st.integers(0x21, 0x1FF).map(lambda n: n * 8), unique=True, max_size=12).map(
    lambda o: [0x100, *o]
)
other_ids = st.integers(1, 0x40).filter(lambda id: id != ACS)
examples = settings(max_examples=60, deadline=None, derandomize=True)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "config"

    def control_word(config):
        path.write_bytes(config)
        return acs_control(str(path))

    return control_word


def chained(places, id, last_leads_to=0):
    config = bytearray(4096)
    for place, following in zip(places, [*places[1:], last_leads_to]):
        struct.pack_into("<I", config, place, id | 1 << 16 | following << 20)
    return config


@examples
@given(offsets, other_ids, st.integers(0, 0x7F), st.data())
def test_the_control_word_is_found_anywhere_in_the_list(read, places, id, word, data):
    config, place = chained(places, id), data.draw(st.sampled_from(places))
    struct.pack_into("<H", config, place, ACS)
    struct.pack_into("<HH", config, place + 4, 0x7F, word)
    assert read(config) == word
    assert read(config[: data.draw(st.integers(0, place + 7))]) is None


@examples
@given(offsets, other_ids, st.data())
def test_a_list_that_ends_has_no_acs_and_one_that_loops_is_unknown(read, places, id, data):
    assert read(chained(places, id)) == NO_ACS
    assert read(chained(places, id, data.draw(st.sampled_from(places)))) is None


@examples
@given(st.binary(min_size=1, max_size=64))
def test_any_bytes_give_a_word_or_none(read, pattern):
    word = read((pattern * 4096)[:4096])
    assert word is None or NO_ACS <= word < 0xFFFF


def test_a_dead_bridge_is_unknown_and_one_without_a_list_has_no_acs(read):
    assert [read(b"\xff" * 4096), read(bytes(4096)), read(bytes(256))] == [None, NO_ACS, None]


def test_a_virtual_function_and_a_short_read_are_not_off_the_bus():
    headers = [b"\xff" * 12, b"\xff" * 4 + bytes(8), b"\xff" * 11, b""]
    assert list(map(fell_off_bus, headers)) == [True, False, False, False]
