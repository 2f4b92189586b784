import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gate.model.catalogue import CHECKS
from gate.model.finding import Finding
from gate.model.reason import decode, encode, reason_for

ADDRESS = st.from_regex(r"[0-9a-f]{4,5}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", fullmatch=True)
# All that a node or a sweep of that release takes for the gate's.
FIRST_RELEASES_FORM = r"gate:[a-z0-9_]+\.[a-z0-9_-]+( [\w%:.~/+,-]+)?( [a-z_0-9]+=[\w%:.~/+,-]*)+"
EXAMPLE = (
    "gate:pcie.width mlx5_3 at=0000:3c:00.0 got=x8 want=x16 by=prolog job=4211 more=1 boot=5c1e id=7f3a09 v=1"
)


def reasons(text):
    findings = st.builds(
        Finding,
        check=st.sampled_from([*CHECKS, "site.a-longest-name"]),
        device=st.none() | ADDRESS,
        name=st.none() | text,
        observed=text,
        expected=text,
        hop=st.none() | ADDRESS,
        port=st.none() | st.integers(2, 255),
        rail=st.none() | text,
    )
    hooks, jobs = st.sampled_from(["prolog", "healthcheck"]), st.none() | st.integers(1, 2**32).map(str)
    return st.builds(
        reason_for, findings, hooks, jobs, st.integers(0, 999), st.just("5c1e9"), st.just("7f3a09")
    )


@given(reasons(st.text(min_size=1, max_size=1)))
def test_a_reason_comes_back_whole(reason):
    assert decode(encode(reason)) == reason


@given(reasons(st.text(max_size=300) | st.text("= %\n\"'|é", min_size=60, max_size=300)))
def test_any_reason_is_one_short_safe_line_that_keeps_what_identifies_the_fault(reason):
    line = encode(reason)
    assert len(line) <= 200 and line.isascii() and line.isprintable() and not set(line) & set("\"'`$|;\\")
    back = decode(line)
    assert back.check == reason.check and (reason.name or "").startswith(back.name or "")
    for key in ("at", "port", "hop", "by", "job", "more", "boot", "id", "v"):
        assert back.fields.get(key) == reason.fields.get(key)


@given(st.text() | st.text().map("gate:link.state ".__add__))
def test_any_text_decodes_to_a_finding_or_to_nothing(text):
    reason = decode(text)
    assert reason is None or text.startswith(f"gate:{reason.finding().check} ")


def test_the_documented_reason_and_keys_from_a_later_release():
    reason = decode(f"{EXAMPLE} later=a%20b")
    assert reason.finding()[:5] == ("pcie.width", "0000:3c:00.0", "mlx5_3", "x8", "x16")
    assert encode(reason) == f"{EXAMPLE} later=a%20b"


@pytest.mark.parametrize(
    "text", [None, "", "gate: do not touch", f"ticket 7: {EXAMPLE}", f"{EXAMPLE} keep drained"]
)
def test_words_of_a_person_make_a_reason_theirs(text):
    assert decode(text) is None


@pytest.mark.parametrize(
    ("said", "shown", "read"),
    [
        ("/scratch is not mounted", "/scratch_is_not_mounted", "/scratch is not mounted"),
        ("check_fs_used: '/tmp' (99%)", "check_fs_used:~/tmp~99pct", "check_fs_used: /tmp 99pct"),
    ],
)
def test_a_site_checks_words_are_readable(said, shown, read):
    line = encode(reason_for(Finding("site.a", None, None, said, "ok"), "prolog", None, 0, None, "7f3a09"))
    assert f" got={shown} " in line and decode(line).fields["got"] == read
    assert re.fullmatch(FIRST_RELEASES_FORM, line)


def test_a_site_checks_reason_of_the_first_release():
    assert decode("gate:site.a got=check_fs%20is%20gone want=ok v=1").fields["got"] == "check_fs is gone"


def test_what_sinfo_shows_of_a_reason_tells_all_checks_apart():
    assert len({f"gate:{check} "[:20] for check in CHECKS}) == len(CHECKS)
