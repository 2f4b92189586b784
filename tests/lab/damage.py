"""Hypothesis strategies that spoil one place of a sound input, which reaches deeper than pure junk does."""

from hypothesis import strategies as st

_TEXT = st.text(max_size=6) | st.text('019.,:|=[]()"- \r\n', max_size=6) | st.just("9" * 5000)
_JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | _TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@st.composite
def damaged(draw, text):
    at = draw(st.integers(0, len(text)))
    return text[:at] + draw(_TEXT) + text[at + draw(st.integers(0, 12)) :]


@st.composite
def with_junk(draw, document, whole=True):
    """A JSON document with one value replaced. `whole` allows that to be the document itself."""
    if not isinstance(document, (dict, list)) or not document or (whole and draw(st.integers(0, 7)) == 7):
        return draw(_JUNK)
    key = draw(st.sampled_from(list(document) if isinstance(document, dict) else range(len(document))))
    changed = document.copy()
    changed[key] = draw(with_junk(document[key]))
    return changed
