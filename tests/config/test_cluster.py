"""Reading gate.toml."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gate.config.cluster import SIZE_LIMIT, load, parse
from gate.config.values import MAX_NODES
from gate.model.errors import GateError
from gate.model.settings import Settings

PROFILE = '[profiles.a]\nnodes = "n[1-4]"\n'
RAIL = '{ address = "0000:3c:00.0", rail = "0" }'
SAMPLE = f"""mode = "enforce"
{PROFILE}gpus = [{{ address = "0000:3b:00.0", rail = "0", id = "10de:2330", links = ["32GT/s x16"] }}]
ports = [{RAIL}]
"""


def test_an_empty_config_gives_the_defaults():
    assert parse("", "gate.toml").settings_for("n1") == Settings()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("deadlin = 5", 'deadlin: unknown key; did you mean "deadline"?'),
        ('MODE = "enforce"', 'MODE: unknown key; did you mean "mode"?'),
        ('mode = "enforcing"', "mode: 'enforcing' is not one of observe, enforce; did you mean \"enforce\"?"),
        ("mode = enforce", "not valid TOML: Invalid value (at line 1, column 8)"),
        ("version = 2", "version: this release reads version 1, not 2"),
        ("deadline = true", "deadline: expected a number from 0.1 to 100, not True"),
        ("deadline = nan", "deadline: expected a number from 0.1 to 100, not nan"),
        ('link_grace = "soon"', "link_grace: 'soon' is not a time"),
        ('max_drained = "120%"', "max_drained: expected a count, or a share"),
        ("max_drained = 0.2", "max_drained: expected a count, or a share"),
        ('on_drain = "mail -s drained"', "on_drain: expected a program and its arguments"),
        ('levels.pcie.widht = "warn"', 'levels.pcie.widht: unknown check; did you mean "pcie.width"?'),
        (
            'levels."pcie.width" = "warning"',
            "levels.pcie.width: 'warning' is not one of fail, drain, warn, off; did",
        ),
        ('levels.site.disk = "warn"', "levels.site.disk: no site check has this name"),
        (
            '[[site_checks]]\nname = "disk"\ncommand = "/bin/true"\n[sweep.remedies]\nsite.dsik = "/bin/true"',
            'sweep.remedies.site.dsik: no site check has this name; did you mean "site.disk"?',
        ),
        (
            '[profiles.a]\nnodes = "n1"\nlevels.site.disk = "warn"',
            "profiles.a.levels.site.disk: no site check has this name",
        ),
        (
            '[[overrides]]\nnodes = "n1"\nlevels.site.disk = "warn"',
            "overrides[0].levels.site.disk: no site check has this name",
        ),
        (
            "thresholds.symbol_errors.count = 5",
            'thresholds.symbol_errors: unknown key; did you mean "symbol_error"?',
        ),
        ('[profile.a]\nnodes = "n1"', 'profile: unknown key; did you mean "profiles"?'),
        ('[[profiles]]\nnodes = "n1"', "profiles: expected a table"),
        ('[profiles."two words"]\nnodes = "n1"', "profiles.two words: expected a name"),
        ("[profiles.a]", "profiles.a.nodes: required key not provided"),
        ('[profiles.a]\nnodes = "n[1-"', "profiles.a.nodes: 'n[1-' is not a node set"),
        ('[profiles.a]\nnodes = "n1 n2"', "profiles.a.nodes: 'n1 n2' is not a node set"),
        ('[profiles.a]\nnodes = "gpu*"', "profiles.a.nodes: 'gpu*' is not a node set"),
        ('[profiles.a]\nnodes = ""', "profiles.a.nodes: '' is not a node set"),
        (PROFILE + "deadline = 5", "profiles.a.deadline: this key belongs at the top of the file"),
        (PROFILE + '[profiles.b]\nnodes = "n[4-5]"', "profiles.a.nodes: n4 is also in profile b"),
        (
            PROFILE + 'gpus = [{ adress = "3b:00.0" }]',
            'profiles.a.gpus[0].adress: unknown key; did you mean "address"?',
        ),
        (PROFILE + 'gpus = [{ address = "3b:00" }]', "profiles.a.gpus[0].address: expected a PCI address"),
        (
            PROFILE + 'gpus = [{ address = "3b:00.0", links = ["x17"] }]',
            "profiles.a.gpus[0].links[0]: expected a link",
        ),
        (
            PROFILE + 'gpus = [{ address = "3b:00.0", rail = "9" }]',
            'profiles.a.gpus: 0000:3b:00.0 names rail "9"',
        ),
        (PROFILE + "ports = [{ rate = 400 }]", 'profiles.a.ports[0]: a port needs an "address"'),
        (PROFILE + 'ports = [{ address = "3c:00.0" }]', "profiles.a.ports[0]: a rail needs a label"),
        (
            PROFILE + 'ports = [{ netdev = "", rail = "0" }]',
            "profiles.a.ports[0].netdev: expected the name of a device",
        ),
        (PROFILE + f"ports = [{RAIL}, {RAIL}]", "profiles.a.ports: 0000:3c:00.0/1 is listed twice"),
        (
            PROFILE + f'gpus = [{{ address = "3c:00.0" }}]\nports = [{RAIL}]',
            "profiles.a.ports: 0000:3c:00.0 is also listed as a GPU",
        ),
        ("x = " + "[" * 5000, "not valid TOML"),
        ("deadline = " + "9" * 5000, ""),
    ],
    ids=lambda text: text[-30:],
)
def test_an_error_names_the_file_and_the_key(text, message):
    with pytest.raises(GateError, match="^" + re.escape(f"/etc/gate.toml: {message}")):
        parse(text, "/etc/gate.toml")


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("0000:", "").encode(),
        SAMPLE.replace("0000:3b", "00000000:3B").replace("10de", "10DE").encode(),
        SAMPLE.replace("enforce", "Enforce").replace("32GT/s x16", "32.0 GT/s X16").encode(),
        SAMPLE.replace('"0"', "0").replace('"n[1-4]"', '["n[1-2]", "n3, n4"]').encode(),
    ],
)
def test_a_file_as_people_save_it_means_the_same(tmp_path, saved):
    (tmp_path / "gate.toml").write_bytes(saved)
    assert load(str(tmp_path / "gate.toml")).settings_for("n3") == parse(SAMPLE, "").settings_for("n3")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(SAMPLE.encode("utf-16"), "save it as UTF-8"), (b"#" * (SIZE_LIMIT + 1), "larger than")],
    ids=["utf-16", "huge"],
)
def test_a_file_that_is_no_config(tmp_path, content, cause):
    (tmp_path / "gate.toml").write_bytes(content)
    with pytest.raises(GateError, match=cause):
        load(str(tmp_path / "gate.toml"))


@pytest.mark.parametrize(
    "nodes", ["g[1-99999999]", "g[1-1000000000000]", "a[1-30000]b[1-30000],c1", "g[1-99999999/2]"]
)
def test_a_huge_node_set_is_refused_before_it_is_spelled_out(nodes):
    with pytest.raises(GateError, match=f"more than {MAX_NODES:,} nodes"):
        parse(f'[profiles.a]\nnodes = "{nodes}"', "")


def test_node_sets_that_are_huge_only_together_are_refused():
    with pytest.raises(GateError, match="together name more than 1,000,000 nodes"):
        parse('[[overrides]]\nnodes = ["g[1-199999]"]\n' * 6, "")


@pytest.mark.parametrize("part", ["a.", "a . ", '"a=b".', "'a b'."])
@pytest.mark.parametrize("line", ["{}z = 1", "[{}z]"])
def test_a_key_of_very_many_parts_is_refused_before_it_is_parsed(part, line):
    with pytest.raises(GateError, match="line 2 has a key of over 32 parts"):
        parse("version = 1\n" + line.format(part * 30_000), "")


def test_many_dots_in_a_comment_or_in_node_names_are_no_key():
    names = ",".join(f"g{number}.rack.example" for number in range(100))
    assert parse(f'# {"." * 100}\n[profiles.a]\nnodes = "{names}"', "").profile_for("g7.rack.example")


def test_ten_thousand_nodes_in_fifty_profiles():
    text = "".join(f'[profiles.p{n}]\nnodes = "r{n}n[001-200]"\nports = [{RAIL}]\n' for n in range(50))
    config = parse(text + '[[overrides]]\nnodes = "r[0-49]n200"\nmode = "enforce"', "")
    assert [config.profile_for(f"r{n}n017").name for n in range(50)] == [f"p{n}" for n in range(50)]
    assert [config.settings_for(node).enforcing for node in ("r49n199", "r49n200")] == [False, True]
    assert config.profile_for("r1n17") is None


def test_a_node_in_no_profile_is_never_enforced():
    config = parse(SAMPLE, "")
    assert [config.settings_for(node).enforcing for node in ("n4", "n5")] == [True, False]


def test_times_take_units():
    settings = parse('link_grace = "1h30m"\ndeadline = "2.5s"', "").defaults
    assert (settings.link_grace, settings.deadline) == (5400, 2.5)


def test_threads_that_read_a_config_at_once_get_the_same():
    port = '[[profiles.a.ports]]\naddress = "0000:1{0}:00.0"\nrail = "{0}"\nlinks = ["32GT/s x16"]\n'
    text, usual = (
        '[profiles.a]\nnodes = "n1"\n' + "".join(map(port.format, range(8))),
        sys.getswitchinterval(),
    )
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            configs = list(pool.map(lambda _: parse(text, "gate.toml"), range(200)))
    finally:
        sys.setswitchinterval(usual)
    assert {port.links for config in configs for port in config.profiles["a"].ports} == {((32, 16),)}
