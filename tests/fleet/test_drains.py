import json

from gate.model.cluster import NodeState
from gate.store.fleet.drains import note_drains, note_recorded_drain

IN_SERVICE = {"n1": NodeState("n1", "idle")}


def reason(id):
    return f"gate:link.state mlx5_0 got=DOWN by=prolog id={id} v=1"


def drained(text, since=100):
    return {"n1": NodeState("n1", "idle", ("drain",), text, since=since)}


def journal(database, id, time, action="drained", hook="prolog", start=None):
    record = {"node": "n1", "id": id, "time": time, "action": action, "reason": reason(id)}
    body = json.dumps({"window": start and {"start": start}})
    database.execute(
        "INSERT INTO records VALUES ('n1', ?, ?, ?, NULL, 'fail', ?, 0, ?)", (time, id, hook, action, body)
    )
    note_recorded_drain(database, record)


def drains(database):
    return [tuple(row) for row in database.execute("SELECT id, since, ended FROM drains ORDER BY since")]


def test_a_drain_is_one_row_from_slurm_and_the_journal_and_ends_with_the_resume(database):
    note_drains(database, drained(reason("a")), 200)
    journal(database, "a", 99)
    note_drains(database, {}, 250)
    assert drains(database) == [("a", 100, None)]
    note_drains(database, {"n1": NodeState("n1", "idle", reason=reason("a"))}, 300)
    note_drains(database, IN_SERVICE, 400)
    assert drains(database) == [("a", 100, 300)]


def test_a_persons_reason_ends_ours_and_is_not_listed(database):
    journal(database, "a", 100)
    note_drains(database, drained(reason("a") + " ticket 12"), 200)
    assert drains(database) == [("a", 100, 200)]


def test_a_fence_ends_nothing_and_a_stale_reading_is_put_right(database):
    journal(database, "a", 100)
    database.execute("INSERT INTO fences VALUES ('n1', 'r', ?, 150, NULL)", (reason("a"),))
    note_drains(database, IN_SERVICE, 200)
    assert drains(database) == [("a", 100, None)]
    database.execute("DELETE FROM fences")
    note_drains(database, IN_SERVICE, 90)
    note_drains(database, drained(reason("a")), 300)
    assert drains(database) == [("a", 100, None)]


def test_old_drains_end_by_the_next_job_or_drain(database):
    journal(database, "a", 100)
    journal(database, "running", 150, "none", "epilog", start=50)
    journal(database, "next", 900, "none", "epilog", start=400)
    journal(database, "b", 1000)
    journal(database, "c", 2000)
    journal(database, "capped", 2500, "capped")
    note_drains(database, IN_SERVICE, 9000)
    assert drains(database) == [("a", 100, 400), ("b", 1000, 2000), ("c", 2000, 9000)]


def test_slurms_drain_after_our_failed_hook_is_ours(database):
    note_drains(database, drained("Epilog error"), 50)
    assert drains(database) == []
    journal(database, "a", 100, "failed-hook")
    note_drains(database, drained("Epilog error"), 200)
    assert drains(database) == [("a", 100, None)]
