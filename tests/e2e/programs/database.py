"""The connection is left open: closing it at exit is what removes the journal."""

import sqlite3

connection = sqlite3.connect("data.db")
print(connection.execute("pragma journal_mode = wal").fetchall())
with connection:
    connection.execute("create table numbers (n)")
    connection.executemany("insert into numbers values (?)", [(1,), (2,)])
print(connection.execute("select sum(n) from numbers").fetchall())
