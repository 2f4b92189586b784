import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.fleet import wire
from gate.model.errors import GateError


@settings(deadline=None, derandomize=True)
@given(st.dictionaries(st.text(max_size=3), st.text() | st.integers()), st.binary(max_size=20), st.data())
def test_a_message_comes_whole_or_not_at_all(message, banner, data):
    packed = wire.pack(message)
    assert wire.unpack(banner + packed) == {"version": 1, **message}
    with pytest.raises(GateError):
        wire.unpack(packed[: data.draw(st.integers(0, len(packed) - 1))])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{"version": 1, "time": NaN}', "no number"),
        (b'{"version": 1, "time": 1e999}', "no number"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"version": 2}', "same release"),
        (None, "larger than 64 MiB"),
    ],
    ids=["nan", "infinity", "deep", "version", "bomb"],
)
def test_refusals(text, cause):
    with pytest.raises(GateError, match=cause):
        wire.unpack(wire.MARKER + gzip.compress(text or bytes(wire.SIZE_LIMIT + 1), 1))
