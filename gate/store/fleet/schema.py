"""The tables of the fleet's database, and the migrations that add to them."""

DATABASE_VERSION = 1
# Times are seconds since the epoch. A body is JSON.
SCHEMA = """
-- What the last fetch from each node gave. status holds its checks and open faults at that moment.
CREATE TABLE nodes (node TEXT PRIMARY KEY, tried REAL, fetched REAL, error TEXT, cursor TEXT, status TEXT);

-- The nodes' journal records.
CREATE TABLE records (
    node TEXT NOT NULL, time REAL NOT NULL, id TEXT NOT NULL, hook TEXT NOT NULL, job TEXT,
    verdict TEXT NOT NULL, action TEXT NOT NULL, suspect INTEGER NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (node, time, id));
CREATE INDEX records_by_job ON records (job);
CREATE INDEX records_with_news ON records (time) WHERE suspect OR action != 'none';

-- Each drain of ours, from a journal or from Slurm. id is the one in its reason; ended is null while it lasts.
CREATE TABLE drains (
    node TEXT NOT NULL, id TEXT NOT NULL, "check" TEXT NOT NULL, reason TEXT NOT NULL,
    since REAL NOT NULL, ended REAL, PRIMARY KEY (node, id));

-- kind is patrol, drained or nodes. ended is null for one that runs or was killed.
CREATE TABLE sweeps (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, started REAL NOT NULL, ended REAL, body TEXT);

-- One run of a tool from a to b, or on a alone. step is passive, bandwidth, latency, all-rails, gpu-memory,
-- gpu-copy or nccl. status is a probe's, and passed says whether the figure and the counters were good.
-- body holds the probe's result with the exact commands, and "deltas": both ends' counters by node.
-- With more than two nodes, its "others" are those after a and b.
CREATE TABLE tests (
    sweep INTEGER NOT NULL, time REAL NOT NULL, step TEXT NOT NULL, a TEXT NOT NULL, b TEXT, rail TEXT, gpu TEXT,
    status TEXT NOT NULL, passed INTEGER NOT NULL, value REAL, expected REAL, unit TEXT, body TEXT NOT NULL);
CREATE INDEX tests_by_a ON tests (a, time);
CREATE INDEX tests_by_b ON tests (b, time);
CREATE INDEX tests_by_sweep ON tests (sweep);

-- What a sweep concluded for a rail of a node: proven, blamed, suspect or undecided, and its best Gb/s.
CREATE TABLE rails (
    node TEXT NOT NULL, rail TEXT NOT NULL, sweep INTEGER NOT NULL, time REAL NOT NULL,
    verdict TEXT NOT NULL, value REAL, expected REAL, PRIMARY KEY (node, rail, sweep));
CREATE INDEX rails_by_sweep ON rails (sweep);

-- What a sweep concluded for a node: resumed, passed, drained, suspect, undecided, failed, held or untested.
CREATE TABLE outcomes (
    node TEXT NOT NULL, sweep INTEGER NOT NULL, time REAL NOT NULL, result TEXT NOT NULL, why TEXT,
    PRIMARY KEY (node, sweep));

-- A node that waits for a person. released is null until gate-sweep release.
CREATE TABLE holds (node TEXT PRIMARY KEY, since REAL NOT NULL, why TEXT NOT NULL, released REAL);

-- The reason of a node that the sweep has fenced, written before it undrains, so that the next can restore it.
CREATE TABLE fences (node TEXT PRIMARY KEY, reservation TEXT NOT NULL, reason TEXT NOT NULL, since REAL, body TEXT);

-- The far end of each rail's cable, when it was last seen. From LLDP: the chassis id, and the port's name.
CREATE TABLE cables (
    node TEXT NOT NULL, rail TEXT NOT NULL, seen REAL NOT NULL,
    switch_guid TEXT NOT NULL, switch_name TEXT, switch_lid INTEGER, switch_port INTEGER NOT NULL,
    PRIMARY KEY (node, rail));

-- Archives of gate capture, for comparing a node then and now.
CREATE TABLE captures (
    node TEXT NOT NULL, time REAL NOT NULL, verdict TEXT NOT NULL, archive BLOB NOT NULL, PRIMARY KEY (node, time));
"""
_RISE = "switch TEXT, port INTEGER, counter TEXT, start REAL, [end] REAL, amount INTEGER"
# The tables added since, oldest first. The first release passes them over, so the version stays.
# It inserts by position, so none of its tables can take a new column.
MIGRATIONS = {
    # The last reason that a drained node showed, other than in Slurm's own words. Those words themselves stand
    # here once the node has said that the drain is not the gate's.
    "sightings": "node TEXT PRIMARY KEY, reason TEXT NOT NULL",
    # The figures that a node last reached in a step while it was in service. layout is a checksum of its profile.
    "samples": "node TEXT NOT NULL, step TEXT NOT NULL, layout TEXT NOT NULL, time REAL NOT NULL,"
    " body TEXT NOT NULL, PRIMARY KEY (node, step)",
    # More on an outcome. kind is obstacle (the site keeps the sweep from testing the node), repeat (it was
    # resumed a second time for one drain), outage (a switch had caused its drain) or blind (it was resumed with
    # error counters at their ceiling).
    "remarks": "node TEXT NOT NULL, sweep INTEGER NOT NULL, kind TEXT NOT NULL, text TEXT,"
    " PRIMARY KEY (node, sweep, kind)",
    # A far end that another has replaced: when it was last seen, and when the other was first.
    "former_cables": "node TEXT NOT NULL, rail TEXT NOT NULL, seen REAL NOT NULL, replaced REAL NOT NULL,"
    " switch_guid TEXT NOT NULL, switch_name TEXT, switch_lid INTEGER, switch_port INTEGER NOT NULL,"
    " PRIMARY KEY (node, rail, replaced)",
    # A rail's link was lost at some time from earliest to latest, and was next seen up at back. since is that
    # of the outage that it was part of, and judged says that the switch has been searched for outages since.
    "link_losses": "node TEXT NOT NULL, rail TEXT NOT NULL, switch TEXT NOT NULL, earliest REAL NOT NULL,"
    " latest REAL NOT NULL, last_down REAL NOT NULL, back REAL, times INTEGER NOT NULL,"
    " judged INTEGER NOT NULL DEFAULT 0, since REAL, PRIMARY KEY (node, rail, earliest, latest)",
    # Links that one switch lost together: the first at since, and the last at until.
    "outages": "switch TEXT NOT NULL, name TEXT NOT NULL, since REAL NOT NULL, until REAL NOT NULL, ended REAL,"
    " PRIMARY KEY (switch, since)",
    # Each node's GUIDs and LLDP neighbours, as it gave them at time.
    "node_ports": "node TEXT PRIMARY KEY, tried REAL NOT NULL, time REAL, body TEXT",
    # The fabric's switches, links and findings: the first reading that had each, and the first that had it no more.
    "fabric_parts": "kind TEXT NOT NULL, body TEXT NOT NULL, since REAL NOT NULL, until REAL",
    # Each reading that gave a map. Only the last has a body, which says what it could not see.
    "fabric_readings": "time REAL PRIMARY KEY, body TEXT",
    "fabric_obstacles": "way TEXT PRIMARY KEY, why TEXT NOT NULL, since REAL NOT NULL, retry REAL NOT NULL",
    # The counters of a switch's ports as last read, and by how much one rose between two readings.
    "switch_totals": "switch TEXT PRIMARY KEY, time REAL NOT NULL, source TEXT NOT NULL, body TEXT NOT NULL",
    "switch_errors": _RISE,
    "switch_waits": _RISE,
    # The document of a run of gate-sweep accept, as far as it has got.
    "acceptances": "sweep INTEGER PRIMARY KEY, body TEXT NOT NULL",
    "counter_readings": "time REAL PRIMARY KEY",
    # Each step of a remedy, as gate/model/remedy.py describes it.
    "attempts": "id INTEGER PRIMARY KEY AUTOINCREMENT, node TEXT NOT NULL, drain TEXT NOT NULL,"
    " [check] TEXT NOT NULL, step TEXT NOT NULL, time REAL NOT NULL, result TEXT NOT NULL, text TEXT NOT NULL,"
    " ended REAL, command TEXT NOT NULL",
    # Each time that a node was drained or DOWN, other than by the gate.
    "other_drains": "node TEXT NOT NULL, since REAL NOT NULL, ended REAL, reason TEXT NOT NULL,"
    " PRIMARY KEY (node, since)",
    # More on a drain of either table: when it began by a sound clock, until when an earlier job kept the node
    # busy and whether it still does, and when Slurm last showed the drain.
    "drain_times": "node TEXT NOT NULL, since REAL NOT NULL, began REAL NOT NULL, idle REAL NOT NULL,"
    " busy INTEGER NOT NULL, seen REAL, PRIMARY KEY (node, since)",
    # The times in which the nodes' states were read without a gap.
    "readings": "since REAL PRIMARY KEY, until REAL NOT NULL",
    "sweep_jobs": "job TEXT PRIMARY KEY, time REAL NOT NULL",
    # The events that on_event has still to take, and the changes that have had theirs.
    "events": "seq INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, body TEXT NOT NULL,"
    " tries INTEGER NOT NULL, error TEXT",
    "told": "kind TEXT NOT NULL, subject TEXT NOT NULL, [key] TEXT NOT NULL, id TEXT NOT NULL,"
    " is_open INTEGER NOT NULL, since REAL NOT NULL, until REAL NOT NULL",
    "versions": "node TEXT NOT NULL, part TEXT NOT NULL, version TEXT NOT NULL, PRIMARY KEY (node, part, version)",
}
