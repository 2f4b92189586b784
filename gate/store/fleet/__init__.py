"""The fleet's database: the nodes' journals as fetched, and all that the sweep has measured and decided.

All SQL is in this package. A query is a function that takes the open database and returns typed rows.
"""

from gate.store.fleet.connection import DatabaseError, failure, open_database
from gate.store.fleet.rows import Database, horizon
from gate.store.fleet.schema import DATABASE_VERSION

__all__ = ["DATABASE_VERSION", "Database", "DatabaseError", "failure", "horizon", "open_database"]
