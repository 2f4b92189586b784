"""conf/ says what the code does."""

import json
import re
from pathlib import Path

import pytest

from gate.config import schema
from gate.config.cluster import load, parse
from gate.model.settings import Settings
from tests.lab import faults, machines
from tests.lab.catalogue import guests
from tests.lab.subject import Subject

PROJECT = Path(__file__).parents[2]
EXAMPLES = {
    "hgx-h100-infiniband": lambda path: machines.gpu_node(path, gpus=8),
    "roce-ipv6": lambda path: machines.gpu_node(path, gpus=4, link_layer="Ethernet", ipv6=True),
    "cloud-guest": guests.azure,
}


def test_the_shipped_config_changes_nothing():
    config = load(str(PROJECT / "conf/gate.toml"))
    assert (config.settings_for("n1"), config.profiles) == (Settings(), {})


def test_its_comments_are_valid_and_show_every_key_at_its_default():
    text = re.sub(r"^#(?=\S)", "", (PROJECT / "conf/gate.toml").read_text(), flags=re.M)
    config = parse(text, "gate.toml")
    assert all(re.search(rf"^\[*{key}\b", text, re.M) for key in map(str, schema.TOP))
    defaults = json.loads(json.dumps(Settings()._asdict()))
    differing = {key for key in schema.SETTINGS if getattr(config.defaults, key) != defaults[key]}
    assert differing == {"slurm_bin", "on_drain", "textfile_dir", "site_checks"}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_what_init_learns_and_passes_its_machine(tmp_path, name):
    machine = EXAMPLES[name](tmp_path / "root")
    subject = Subject(machine, tmp_path)
    learned = subject.learn().profile
    subject.config.write_bytes((PROJECT / f"conf/profiles/{name}.toml").read_bytes())
    assert {**subject.profile, "nodes": "n1"} == learned
    subject.edit(f'nodes = "{subject.profile["nodes"]}"', 'nodes = "n1"')
    assert subject.check().verdict == "pass"
    with faults.remove(machine, machine.gpus[0]):
        assert subject.check().faults == {("device.missing", machine.gpus[0], None)}


def test_the_examples_can_stand_in_one_config():
    files = [PROJECT / "conf/gate.toml", *PROJECT.glob("conf/profiles/*")]
    assert parse("".join(file.read_text() for file in files), "").profiles.keys() == EXAMPLES.keys()
