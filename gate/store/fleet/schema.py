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

-- The far end of each InfiniBand cable, when it was last healthy.
CREATE TABLE cables (
    node TEXT NOT NULL, rail TEXT NOT NULL, seen REAL NOT NULL,
    switch_guid TEXT NOT NULL, switch_name TEXT, switch_lid INTEGER, switch_port INTEGER NOT NULL,
    PRIMARY KEY (node, rail));

-- Archives of gate capture, for comparing a node then and now.
CREATE TABLE captures (
    node TEXT NOT NULL, time REAL NOT NULL, verdict TEXT NOT NULL, archive BLOB NOT NULL, PRIMARY KEY (node, time));
"""
# The tables added since, oldest first. The first release passes them over, so the version stays.
# It inserts by position, so none of its tables can take a new column.
MIGRATIONS = {
    # The last reason that a drained node showed, other than in Slurm's own words. Those words themselves stand
    # here once the node has said that the drain is not the gate's.
    "sightings": "node TEXT PRIMARY KEY, reason TEXT NOT NULL",
    # More on an outcome. kind is obstacle (the site keeps the sweep from testing the node) or repeat (it was
    # resumed a second time for one drain).
    "remarks": "node TEXT NOT NULL, sweep INTEGER NOT NULL, kind TEXT NOT NULL, text TEXT,"
    " PRIMARY KEY (node, sweep, kind)",
}
