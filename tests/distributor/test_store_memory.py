"""What has been saved does not stay in memory."""

import subprocess
import sys
import tracemalloc

from actorsched.nodes.protocol.specs import PAGE, Members, values_in

SCRIPT = """
import sqlite3, psutil
from actorsched.nodes.distributor.store.tables import SqlTable, insert
database = sqlite3.connect(":memory:", isolation_level=None)
database.execute("CREATE TABLE chunks (checksum, data)")
chunks = SqlTable("chunks", ["data"])
before = psutil.Process().memory_info().rss
for count in range(1, 33):
    insert(database, chunks, [(bytes(128 << 10),)] * count)
    assert database.execute("DELETE FROM chunks").rowcount == count
print(psutil.Process().memory_info().rss - before >> 20)
"""


def test_cached_statements_do_not_keep_the_output_that_went_through_them():
    assert int(subprocess.check_output([sys.executable, "-c", SCRIPT])) < 30  # Of 66 MiB.


def test_the_values_of_members_do_not_stay_once_their_submission_is_gone():
    tracemalloc.start()
    try:
        for letter in "abcd":
            members = Members.of_rows((letter * 4000, str(n)) for n in range(PAGE))
            assert members.values(7) == (letter * 4000, "6")
        del members
        assert tracemalloc.get_traced_memory()[0] < 2 << 20  # Of 16 MB.
    finally:
        tracemalloc.stop()


def test_each_row_of_a_page_is_found_and_a_damaged_page_has_none():
    for count in 1, 15, 16, PAGE:  # The page's header has more than one length.
        rows = [("é\udcff" * (n % 40), str(n)) for n in range(count)]
        [page] = Members.of_rows(rows).pages
        assert [values_in(page, n + 1) for n in range(PAGE)] == rows + [()] * (PAGE - count)
        assert {values_in(it, 1) for it in (page[:-1], page + b"x", b"", b"\x01", b"\x91\x01")} == {()}
