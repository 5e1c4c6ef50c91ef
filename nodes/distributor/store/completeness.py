"""Finds rows that have vanished, by what the rows that are left say of them."""

import sqlite3

from actorsched.nodes.distributor.store import loading, tables
from actorsched.nodes.distributor.store.tables import Unsound
from actorsched.nodes.protocol import ids

_MEMBERS = "coalesce(sum((last - first) / step + 1), 0)"
_TOTALS_AGREE = f"""
    SELECT coalesce(sum(job_count), 0) = (SELECT {_MEMBERS} FROM jobs)
    AND total(need_count) = (SELECT count(*) FROM needs)
    AND total(page_count) = (SELECT count(*) FROM pages JOIN submissions USING (number))
    FROM submissions
"""
_MISCOUNTED = f"""
    SELECT number, job_count - jobs, need_count - needs, page_count - pages FROM (
        SELECT number, job_count, need_count, page_count,
        (
            SELECT {_MEMBERS} FROM jobs
            WHERE first BETWEEN number << {ids.BITS} AND number << {ids.BITS} | {ids.SINGLE}
        ) AS jobs,
        (SELECT count(*) FROM needs WHERE needs.number = submissions.number) AS needs,
        (SELECT count(*) FROM pages WHERE pages.number = submissions.number) AS pages
        FROM submissions
    ) WHERE (job_count, need_count, page_count) != (jobs, needs, pages)
"""
_UNFINISHED = f"number IN (SELECT first >> {ids.BITS} FROM jobs WHERE finished IS NULL)"

# Queries for the first ids of rows of `jobs`, and for the numbers of submissions.
WITHOUT_WORKER = """
    SELECT first FROM jobs WHERE state IN ('sent', 'running')
    AND worker IS NOT NULL AND worker NOT IN (SELECT id FROM workers)
"""
WITHOUT_COMMAND = f"SELECT first FROM jobs WHERE first >> {ids.BITS} NOT IN (SELECT number FROM submissions)"
WITHOUT_ENVIRONMENT = f"""
    SELECT number FROM submissions
    WHERE environment NOT IN (SELECT digest FROM environments) AND {_UNFINISHED}
"""


def check(database: sqlite3.Connection) -> None:
    """Raises Unsound."""
    if not database.execute(_TOTALS_AGREE).fetchone()[0]:
        for (job,) in database.execute(WITHOUT_COMMAND):
            raise Unsound(f"the command of job {ids.show(job)} is lost")
        for number, jobs, needs, _ in lacking(database):
            part = "the state" if jobs else "a dependency" if needs else "a page of parameters"
            raise Unsound(f"{part} of job {number} is lost")
        raise Unsound("it has a dependency of a job that is lost")
    for (job,) in database.execute(WITHOUT_WORKER):
        raise Unsound(f"the worker of job {ids.show(job)} is lost")
    for (number,) in database.execute(WITHOUT_ENVIRONMENT):
        raise Unsound(f"the environment of job {number} is lost")


def lacking(database: sqlite3.Connection) -> list[tuple[int, int, int, int]]:
    """The number of each submission that is not whole, and how many jobs, needs and pages it lacks."""
    return database.execute(_MISCOUNTED).fetchall()


def recount(database: sqlite3.Connection) -> None:
    """Takes what is there for whole."""
    for number, *lacks in lacking(database):
        lower_counts(database, number, *lacks)


def lower_counts(
    database: sqlite3.Connection, number: int, jobs: int, needs: int = 0, pages: int = 0
) -> None:
    row = loading.submission(database, number)
    row.job_count -= jobs
    row.need_count -= needs
    row.page_count -= pages
    tables.insert(database, tables.SUBMISSIONS, [tables.SUBMISSIONS.row_of(row)])
