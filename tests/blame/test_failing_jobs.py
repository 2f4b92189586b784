import random
import time
from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st

from gate.blame.failing_jobs import EndedJob, failing_nodes
from gate.model.nodeset import unfold
from gate.scheduler import ended_jobs as accounting
from gate.scheduler.commands import Commands
from tests.lab.slurm import write_script

IDS = count(1)
USERS = ("ana", "ben", "cy")


def jobs(user, nodes, failed=0, good=0, array=None):
    ends = [True] * failed + [False] * good
    return [
        EndedJob(str(id), array or str(id), 0, user, "main", tuple(unfold(nodes)), end)
        for end, id in zip(ends, IDS)
    ]


def usual(but=()):
    return [job for user in USERS for n in range(1, 17) if n not in but for job in jobs(user, f"n{n}", 1, 9)]


def listed(ended):
    return [each.node for each in failing_nodes(ended)]


def test_a_node_on_which_everyones_jobs_fail():
    found = failing_nodes(usual(but=[3]) + [job for user in USERS for job in jobs(user, "n3", 8, 2)])
    assert found == [("n3", 30, 24, 3, 3)]


def test_one_users_jobs_accuse_no_node():
    assert listed(usual() + jobs("ana", "n3", 500)) == []
    assert listed(usual() + jobs("dee", "n3", 50) + jobs("dee", "n4", good=50)) == []


def test_users_who_fail_everywhere_or_run_nowhere_else_accuse_no_node():
    hopeless = [job for user in ("dee", "eli") for job in jobs(user, "n3", 50) + jobs(user, "n4", 2)]
    pinned = [job for user in ("fay", "gus") for job in jobs(user, "n5", 50)]
    assert listed(usual() + hopeless + pinned) == []


def test_users_who_debug_on_the_first_free_node_do_not_accuse_it():
    def failures(submit):
        return [
            job._replace(end=600 * turn, submit=submit(turn))
            for user in USERS
            for turn, job in enumerate(jobs(user, "n1", 12), 1)
        ]

    assert listed(usual() + failures(lambda turn: 600 * turn - 60)) == []
    assert listed(usual() + failures(lambda turn: 1)) == ["n1"]  # it has emptied the queue


def test_big_jobs_and_arrays_that_failed_accuse_no_node():
    big = [job for user in USERS for job in jobs(user, "n[1-8]", 10)]
    arrays = [job for user in USERS for job in jobs(user, "n9", 100, array=user)]
    assert listed(usual() + big + arrays) == []


def test_a_bad_nodes_jobs_do_not_accuse_its_partners():
    pairs = [job for user in USERS for n in range(4, 16) for job in jobs(user, f"n[{n}-{n + 1}]", good=10)]
    pairs += [job for user in USERS for job in jobs(user, "n[1-2]", 12)]
    assert listed(pairs) == ["n1", "n2"]
    assert listed(pairs + [job for user in USERS for job in jobs(user, "n[1,3]", 4)]) == ["n1"]


def test_chance_lists_nobody_in_a_large_fleet():
    chance, ended = random.Random(1), []
    rates = {f"user{n}": chance.random() ** 2 for n in range(20)}
    for user in chance.choices(list(rates), k=8000):
        failed = chance.random() < rates[user]
        ended += jobs(user, f"n{chance.randrange(200)}", failed, not failed)
    assert listed(ended) == []


def test_sacct_s_lines():
    listing = (
        "7_2|100|FAILED|ana|main|n[1-2]|40\n8|100|CANCELLED by 0|ana|main|n1\n"
        "10+1|100|TIMEOUT|ben|main|n1\n11|100|FAILED|ana|main|None assigned\n"
        "12|100|FAILED|ana|main|n[1-\n13|100|FAILED|ana|main|n[1-99999999999]\n"
    )
    assert list(accounting.parse(listing)) == [
        ("7_2", "7", 100, "ana", "main", ("n1", "n2"), True, 40),
        ("10+1", "10", 100, "ben", "main", ("n1",), False, 0),
    ]


@settings(max_examples=40, deadline=None)
@given(st.text("n019[],-|\n", max_size=8), st.text("a1 |\n\r\0é", max_size=20))
def test_no_line_stops_the_list(nodes, user):
    assert failing_nodes(accounting.parse(f"1|5|FAILED|{user}|main|{nodes}\n")) == []


def test_a_slow_sacct_gives_the_days_that_it_has_got_through(tmp_path):
    now = time.time()
    answer = f"touch {tmp_path}/asked; echo '1|{now - 9:.0f}|FAILED|ana|main|n1'"
    write_script(tmp_path / "sacct", f"[ -e {tmp_path}/asked ] && exec sleep 60\n{answer}")
    found, since, why = accounting.ended_jobs(Commands(str(tmp_path), 1), now - 30 * 86400, now)
    assert (len(found), since) == (1, now - 86400) and "report.sacct_deadline" in why
