from hypothesis import given, settings
from hypothesis import strategies as st

from gate.node.vpd import vpd_fields, vpd_of

FIELDS = st.dictionaries(
    st.text("PSNV0123", min_size=2, max_size=2), st.text("MT019-X", max_size=40), max_size=5
)


@settings(max_examples=30)
@given(FIELDS, st.binary(max_size=40), st.binary(max_size=20))
def test_the_keywords_are_read_back_between_any_name_and_any_rest(fields, name, rest):
    assert vpd_fields(b"\x82" + len(name).to_bytes(2, "little") + name + vpd_of(fields) + rest) == fields


@settings(max_examples=30)
@given(st.sampled_from([b"\x82", b"\x90"]), st.binary(max_size=80))
def test_any_bytes_give_only_what_they_hold(tag, data):
    assert all(value.encode("latin-1") in data for value in vpd_fields(tag + data).values())
