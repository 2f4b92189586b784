"""The doctor's reading of a site's own prolog, whatever else that holds."""

from hypothesis import given, settings
from hypothesis import strategies as st

from gate.admin.doctor.entries import Wiring
from gate.admin.doctor.scripts import dead_ends
from tests.lab.damage import damaged

HARMLESS = st.lists(
    st.sampled_from(
        ["", "  ", "# exit 0", "date # exit", "exec >>log 2>&1", "[ -e x ] && exit 0", "if x; then\nexit\nfi"]
    ),
    max_size=4,
).map("\n".join)


def findings(folder, text):
    (path := folder.getbasetemp() / "site-prolog").write_text(text, encoding="utf-8")
    return [advice[1] for advice in dead_ends(Wiring("prolog", [], [], [str(path)], {}))]


@settings(max_examples=15)
@given(HARMLESS, st.booleans(), HARMLESS)
def test_only_an_unconditional_exit_hides_the_gate(tmp_path_factory, above, exits, below):
    text = f"#!/bin/sh\n{above}\n{'exit 0' * exits}\n{below}\ngate-prolog\n"
    assert findings(tmp_path_factory, text) == ["hooks.wired"] * exits


@settings(max_examples=15)
@given(damaged('#!/bin/sh\nset -e\necho "$SLURM_JOB_ID" >>log\ngate-prolog || exit 1\n'))
def test_a_damaged_script_with_no_early_exit_is_not_accused_of_one(tmp_path_factory, text):
    assert findings(tmp_path_factory, text) == []
