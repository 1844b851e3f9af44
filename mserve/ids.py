"""Request ids."""

import itertools
import uuid

_LAST_BYTES = [f"{byte:02x}" for byte in range(256)]


def _a_run_of_ids() -> list[str]:
    stem = str(uuid.uuid4())[:-2]
    return [stem + last for last in _LAST_BYTES]


# UUIDs, made 256 at a time: `uuid4` alone would be a tenth of a cheap request.
new_request_id = itertools.chain.from_iterable(iter(_a_run_of_ids, None)).__next__
