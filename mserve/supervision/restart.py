"""When to try a failed load again, and when to give up."""

from mserve_handlers.diagnosis import Recurrence

FIRST_LOAD_ATTEMPTS = 3


def restart_delay_s(failures_in_a_row: int) -> float:
    return min(30.0, 0.25 * 2.0 ** min(failures_in_a_row, 7))


def should_give_up(
    recurrence: Recurrence,
    failures_in_a_row: int,
    failing_for_s: float,
    window_s: float,
    has_loaded_before: bool,
) -> bool:
    if recurrence is Recurrence.CERTAIN or failing_for_s >= window_s:
        return True
    # Patience is for faults that may pass: a service that is down, or a model that did work.
    may_pass = recurrence is Recurrence.PASSING or has_loaded_before
    return not may_pass and failures_in_a_row >= FIRST_LOAD_ATTEMPTS
