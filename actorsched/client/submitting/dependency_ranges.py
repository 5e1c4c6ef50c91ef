"""Long lists of jobs to wait for, as ranges of ids, so that many after many do not cost the product."""

from collections.abc import Callable, Mapping
from typing import Any

from actorsched.client.job import Job
from actorsched.nodes.protocol import ids

LONGEST_PLAIN = 32


def named_in(options: Mapping[str, Any]) -> list[str]:
    given = ((name, options.get(name)) for name in ("after", "after_any"))
    return [
        name for name, jobs in given if isinstance(jobs, list | tuple | set) and len(jobs) > LONGEST_PLAIN
    ]


class LongLists:
    """It remembers the latest of each option. Comparing two lists is far quicker than reading one."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[object, str]] = {}

    def condensed(self, options: Any, id_of: Callable[[Job], str]) -> Any:
        """A list stays as it is until all its jobs have their ids."""
        for name in named_in(options):
            jobs, (seen, ranges) = options[name], self._latest.get(name, (None, ""))
            if jobs != seen:
                if not all(isinstance(job, Job) and job.interval for job in jobs):
                    continue
                merged = ids.merge([ids.parse(id_of(job)) for job in jobs])
                ranges = ",".join(map(ids.show_interval, merged))
                self._latest[name] = jobs if isinstance(jobs, tuple) else jobs.copy(), ranges
            options = options | {name: ranges}
        return options
