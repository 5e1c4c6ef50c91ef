import sqlite3
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import polars as pl

lock = Lock()
counts = {}
DOUBLED = (pl.col("n") * 2).alias("doubled")


def count(word):
    with lock:
        counts[word] = counts.get(word, 0) + 1


def main():
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(count, "abracadabra"))
    frame = (
        pl.DataFrame({"word": list(counts), "n": list(counts.values())}).sort("word").with_columns(DOUBLED)
    )
    frame.write_csv("counts.csv")
    with sqlite3.connect("counts.db") as database:
        database.execute("create table counts (word, n, doubled)")
        database.executemany("insert into counts values (?, ?, ?)", frame.rows())
    return frame


if __name__ == "__main__":
    print(main())
