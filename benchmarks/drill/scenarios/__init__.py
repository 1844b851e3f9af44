"""The scenarios by number. The pass rule of each is the `return` that ends it."""

from benchmarks.drill.scenarios import batches, deaths, lifecycle, loading, output, traffic

SCENARIOS = {
    1: loading.archive_check,
    2: loading.import_error,
    3: loading.init_hang,
    4: deaths.kill_one_of_two,
    5: deaths.kill_only_worker,
    6: batches.raise_in_batch,
    7: batches.crash_in_batch,
    8: batches.hang_in_batch,
    9: traffic.overload,
    10: traffic.client_gone,
    11: lifecycle.sigterm,
    12: lifecycle.kill_frontend,
    13: lifecycle.rollout,
    14: output.stdout_flood,
    15: traffic.bad_input,
    16: output.bad_output,
    17: loading.bad_archive,
    18: deaths.respawn_time,
}
