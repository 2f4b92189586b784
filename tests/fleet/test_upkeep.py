import grp
import os

from gate.config.cluster import parse
from gate.store.fleet.upkeep import tend, trim_node

DAY = 86400


def add_record(database, time, action="none"):
    database.execute(
        "INSERT INTO records VALUES ('n1', ?, 'id', 'epilog', NULL, 'pass', ?, 0, '{}')", (time, action)
    )


def column(database, query):
    return [row[0] for row in database.execute(query)]


def test_what_is_old_goes_but_for_open_drains_and_the_last_outcome(database):
    database.execute("INSERT INTO nodes (node) VALUES ('n1')")
    for sweep, day in enumerate((1, 2, 95), 1):
        add_record(database, day * DAY)
        database.execute("INSERT INTO sweeps VALUES (?, 'patrol', ?, NULL, NULL)", (sweep, day * DAY))
        database.execute("INSERT INTO rails VALUES ('n1', '0', ?, ?, 'proven', 1, 1)", (sweep, day * DAY))
        database.execute(
            "INSERT INTO outcomes VALUES (?, ?, ?, 'passed', NULL)", (f"n{day > 90:d}", sweep, day * DAY)
        )
    database.execute(
        "INSERT INTO drains VALUES ('n1', 'over', 'c', 'r', 1, 2), ('n1', 'open', 'c', 'r', 3, NULL)"
    )

    add_record(database, 0)  # from a node that has just booted into 1970

    tend(database, parse("", "gate.toml"), 100 * DAY)

    assert column(database, "SELECT time / 86400 FROM records ORDER BY time") == [0, 95]
    assert column(database, "SELECT sweep FROM rails") == [3]
    assert (
        column(database, "SELECT id FROM sweeps")
        == column(database, "SELECT sweep FROM outcomes ORDER BY 1")
        == [2, 3]
    )
    assert column(database, "SELECT id FROM drains ORDER BY since") == ["over", "open"]

    tend(database, parse("", "gate.toml"), 401 * DAY)
    assert column(database, "SELECT id FROM drains") == ["open"]


def test_routine_records_do_not_push_out_a_drain(database):
    add_record(database, 0, "drained")
    for time in range(1, 6):
        add_record(database, time)
    trim_node(database, "n1", 2)
    assert column(database, "SELECT time FROM records ORDER BY time") == [0, 4, 5]


def test_the_help_desk_gets_to_read(database, tmp_path, capsys):
    group = grp.getgrall()[-1] if os.geteuid() == 0 else grp.getgrgid(os.getegid())
    os.chmod(tmp_path / "fleet.db", 0o600)
    tend(database, parse(f'fleet.read_group = "{group.gr_name}"', "gate.toml"), 0)
    status = os.stat(tmp_path / "fleet.db")
    assert (status.st_gid, status.st_mode & 0o777) == (group.gr_gid, 0o640)

    tend(database, parse('fleet.read_group = "no-such-desk"', "gate.toml"), 0)
    assert "no-such-desk cannot be given" in capsys.readouterr().err
