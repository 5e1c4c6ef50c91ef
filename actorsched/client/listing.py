"""What has been submitted, for a program that does not have the ids."""

from datetime import datetime
from typing import NamedTuple

from actorsched.nodes.protocol.messages.live_views import SubmissionInfo


class JobSummary(NamedTuple):
    """It describes a job, or a whole array."""

    id: str
    name: str
    submitted: datetime
    counts: dict[str, int]  # This counts its jobs by state, without the empty states.

    @classmethod
    def of(cls, found: SubmissionInfo) -> "JobSummary":
        submitted = datetime.fromtimestamp(found.submitted).astimezone()
        return cls(str(found.number), found.name, submitted, {str(k): v for k, v in found.counts.items()})
