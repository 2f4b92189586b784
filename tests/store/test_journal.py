import os
import signal
import time

from gate.store.journal import Journal, new_id


def record(age_days=0, verdict="pass", action="none", findings=()):
    when = time.time() - age_days * 86400
    return {
        "id": new_id(),
        "time": when,
        "hook": "epilog",
        "verdict": verdict,
        "action": action,
        "findings": findings,
    }


def test_each_shelf_is_bounded_and_routine_records_push_no_rare_one_out(tmp_path):
    journal, finding = Journal(str(tmp_path)), [{"suspect": False}]
    drain, fault = record(2, "fail", "drained", finding), record(1, "fail", "capped", finding)
    routine = [record() for _ in range(30)] + [record(0, "warn", findings=finding) for _ in range(30)]
    for each in (drain, fault, *routine):
        journal.write(each, most=5, days=90)
    kept = (drain, fault, *routine[25:30], *routine[55:])
    assert [(each["version"], each["id"]) for each in journal.records()] == [(1, each["id"]) for each in kept]


def test_old_records_go(tmp_path):
    journal = Journal(str(tmp_path))
    old, recent = record(91, "fail", "drained"), record(89)
    for each in (old, recent):
        journal.write(each, most=5, days=999)
    journal.prune(most=5, days=90)
    assert [each["id"] for each in journal.records()] == [recent["id"]]


def test_a_writer_that_is_killed_leaves_only_whole_records(tmp_path):
    journal = Journal(str(tmp_path))
    for written in range(1, 11):
        writer = os.fork()
        if not writer:
            try:
                while True:
                    journal.write({**record(), "padding": "x" * 200_000}, most=10_000, days=90)
            finally:
                os._exit(1)
        while len(journal.paths()) < written * 2:
            os.sched_yield()
        os.kill(writer, signal.SIGKILL)
        os.waitpid(writer, 0)
    damaged = []
    assert len(list(journal.records(damaged))) >= 20
    assert damaged == []
