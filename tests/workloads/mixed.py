"""Keeps the interpreter and its C modules busy, for the seconds of CPU time given or for ever."""

import json
import math
import re
import sqlite3
import sys
import time
import zlib


def work(database: sqlite3.Connection) -> None:
    rows = [(number, str(number) * 5) for number in range(2000)]
    text = json.dumps([{"key": key, "value": value} for key, value in rows], indent=1)
    json.loads(text)
    re.findall(r"\d+", text)
    zlib.compress(text.encode())
    database.executemany("insert into t values (?, ?)", rows)
    database.execute("select value, count(*) from t group by value").fetchall()
    database.execute("delete from t")


def main() -> None:
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else math.inf
    database = sqlite3.connect(":memory:")
    database.execute("create table t (key, value)")
    while time.process_time() < seconds:
        work(database)


main()
