import json
import shutil
import tempfile
import time

from hypothesis import given, settings
from hypothesis import strategies as st

from gate.files import read_json
from gate.fleet.cursor import news
from gate.store.journal import Journal

NOW = time.time()


def record(number, at, action="none"):
    return {"id": f"{number:06}", "time": NOW + at, "action": action, "verdict": "fail", "findings": []}


class Host:
    def __init__(self, journal):
        self.journal, self.cursor, self.actions = journal, [], {}

    def fetch(self, **limit):
        batch = news(self.journal, json.loads(json.dumps(self.cursor)), **limit)
        self.cursor = batch.cursor
        self.actions.update({each["id"]: each["action"] for each in map(json.loads, batch.records)})
        return batch


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.sampled_from(["write", "rewrite", "wipe", "fetch", "fetch"]), st.integers(-9999, 9999))
    )
)
def test_no_clock_rewrite_or_lost_journal_hides_a_record(steps):
    with tempfile.TemporaryDirectory() as folder:
        journal, last = Journal(folder), record(0, 0, "pending")
        host = Host(journal)
        for number, (step, at) in enumerate([("write", 0), ("fetch", 0), *steps, ("fetch", 0)]):
            if step == "write":
                for index in range(12):
                    last = record(number * 100 + index, at + index, "pending")
                    journal.write(last, 40, 90)
            elif step == "rewrite":
                journal.write({**last, "action": "drained" if at % 2 else "capped"}, 40, 90)
            elif step == "wipe":
                shutil.rmtree(journal.folder, ignore_errors=True)
            else:
                host.fetch()
                on_node = [read_json(path) for path in journal.paths()]
                assert all(host.actions[each["id"]] == each["action"] for each in on_node)
                assert host.fetch().records == []


def test_a_long_journal_comes_in_batches_and_then_only_what_is_new(tmp_path):
    journal = Journal(str(tmp_path))
    for number in range(300):
        journal.write(record(number, number), 300, 90)
    host = Host(journal)
    assert [host.fetch(limit=12_000).more for _ in range(3)] == [True, True, False]
    assert len(host.actions) == 300
    assert len(json.dumps(host.cursor)) < 600

    journal.write(record(300, 300), 1000, 90)
    assert len(host.fetch().records) == 1
    journal.write(record(301, 301), 301, 90)  # the oldest goes, so the rest of its run comes again
    assert len(host.fetch().records) == 32
