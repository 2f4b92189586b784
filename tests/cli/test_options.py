import json

import pytest

from gate.cli.options import guarded, print_json


@pytest.mark.parametrize("items", [[], [1], [{"a": [1, {"b": "x\ny"}], "c": {}}, None]])
def test_a_list_that_is_streamed_reads_as_one_that_is_not(capsys, items):
    print_json({"first": {"inner": items}, "items": iter(items), "last": []})
    whole = {"schema": 1, "first": {"inner": items}, "items": items, "last": []}
    assert capsys.readouterr().out == json.dumps(whole, indent=2) + "\n"


def test_a_lack_of_memory_is_no_finding(capsys):
    assert guarded("gate", lambda: len(bytearray(1 << 60))) == 2
    assert capsys.readouterr().err.startswith("gate: out of memory")
