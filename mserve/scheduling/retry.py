"""What happens to the requests of a batch that failed.

Each function takes the requests that were in the handler together, abandoned ones included, since
any of them may be the cause. It returns the groups to run again; every other request fails.
"""

from collections.abc import Iterable, Sequence

from mserve.scheduling.job import Job

# One death can be bad luck, such as an operator's `kill`. Two in a row point at the request.
MAX_WORKERS_KILLED = 2


def is_replayable(job: Job) -> bool:
    # A second run would repeat the parts already sent, or apply a step to a sequence twice.
    return not (job.ended or job.streamed or job.sequence_id is not None)


def after_exception(jobs: Sequence[Job]) -> list[list[Job]]:
    """Halve the batch until the guilty request is alone."""
    if len(jobs) == 1:
        return []
    suspects = [job for job in jobs if is_replayable(job)]
    middle = (len(suspects) + 1) // 2
    return [half for half in (suspects[:middle], suspects[middle:]) if half]


def after_death(jobs: Sequence[Job]) -> list[list[Job]]:
    """Run the suspects one at a time, as halving would cost a worker for every step."""
    if len(jobs) == 1:
        jobs[0].workers_killed += 1
    return one_at_a_time([job for job in jobs if job.workers_killed < MAX_WORKERS_KILLED])


def after_timeout(jobs: Sequence[Job]) -> list[list[Job]]:
    return [] if len(jobs) == 1 else one_at_a_time(jobs)


def one_at_a_time(jobs: Iterable[Job]) -> list[list[Job]]:
    return [[job] for job in jobs if is_replayable(job)]
