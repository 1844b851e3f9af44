"""Whatever happens, in whatever order, each request ends exactly once and with its own answer."""

import contextlib
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from mserve import wire
from mserve.errors import DeadlineExceeded, ServeError, Unavailable
from tests.support.desk import Desk

NATURES = ["good"] * 6 + ["raises", "crashes", "hangs", "streams", "steps"]
TIMEOUT_S = 10
pick = st.integers(0, 1000)


class Scheduler(RuleBasedStateMachine):
    @initialize(
        batch_size=st.integers(1, 5),
        delay_ms=st.sampled_from([0, 50]),
        deadline_ms=st.sampled_from([0, 0, 5000]),
        queue_size=st.sampled_from([3, 100]),
        workers=st.integers(0, 2),
        mode=st.sampled_from(["plain", "plain", "sequence_batching", "async_communication"]),
    )
    def begin(self, batch_size, delay_ms, deadline_ms, queue_size, workers, mode):
        self.desk = Desk(
            workers,
            batch_size=batch_size,
            max_batch_delay_ms=delay_ms,
            client_timeout_ms=deadline_ms,
            job_queue_size=queue_size,
            response_timeout_s=TIMEOUT_S,
            max_concurrency=3,
            max_sequence_job_queue_size=3,
            max_num_sequence=3,
            **({} if mode == "plain" else {mode: True}),
        )
        self.jobs, self.nature, self.retired = {}, {}, set()
        self.cancelled, self.struck, self.runs = set(), Counter(), Counter()

    @rule(natures=st.lists(st.sampled_from(NATURES), min_size=1, max_size=6), group=pick)
    def arrive(self, natures, group):
        in_sequence = self.desk.settings.sequence_batching
        for nature in natures:
            with contextlib.suppress(ServeError):
                job = self.desk.submit(
                    kind=wire.Kind.EXPLAIN if nature == "steps" else wire.Kind.PREDICT,
                    sequence_id=str(group % 4) if in_sequence else None,
                    batch_key=group % 5 == 0,
                )
                self.jobs[job.request.id], self.nature[job.request.id] = job, nature

    @rule(which=pick)
    def client_leaves(self, which):
        if waiting := list(self.desk.dispatcher.open_jobs):
            job = waiting[which % len(waiting)]
            self.cancelled.add(job.request.id)
            self.desk.dispatcher.cancel(job)
            self.desk.tick()

    @rule(which=pick, seconds=st.sampled_from([0.0001, 1.0]), times=st.integers(1, 4))
    def worker_runs(self, which, seconds, times):
        for _ in range(times):
            if busy := [worker for worker in self.desk.workers if worker.inbox]:
                self.run(busy[which % len(busy)], seconds)

    @rule(which=pick, inside_handler=st.booleans())
    def worker_is_killed(self, which, inside_handler):
        if workers := self.desk.workers:
            worker = workers[which % len(workers)]
            if inside_handler and worker.inbox:
                self.struck.update(request.id for request in self.desk.start(worker).requests)
            self.desk.lose(worker)

    @rule(seconds=st.sampled_from([0.001, 0.06, 0.5]))
    def time_passes(self, seconds):
        self.desk.tick(seconds)
        self.end_the_overdue()

    @rule()
    def scale_up(self):
        if len(self.desk.workers) < 3:
            self.desk.add_worker()

    @rule(which=pick)
    def scale_down(self, which):
        if workers := self.desk.workers:
            self.retired.add(worker := workers[which % len(workers)])
            self.desk.dispatcher.retire_worker(worker)
            self.desk.tick()

    @rule()
    def scale_to_zero_and_back(self):
        dispatcher = self.desk.dispatcher
        dispatcher.refusal = "It has no worker."
        for worker in self.desk.workers:
            self.retired.add(worker)
            dispatcher.retire_worker(worker)
        self.desk.tick()
        dispatcher.refusal = None
        self.desk.add_worker()

    def run(self, worker, seconds):
        batch = self.desk.start(worker)
        ids = [request.id for request in batch.requests]
        natures = [self.nature[id] for id in ids]
        self.runs.update(ids)
        if "crashes" in natures:
            self.desk.lose(worker)
        elif "hangs" in natures:
            self.desk.tick(TIMEOUT_S + 3)
            assert worker.aborted
            self.end_the_overdue()
        elif natures[0] == "steps" and all(request.body for request in batch.requests):
            self.desk.finish(worker, seconds, final=False, paused=True)
        else:
            streamers = [i for i, nature in enumerate(natures) if nature == "streams"]
            parts = [wire.Reply(i, 200, ids[i].encode(), final=False) for i in streamers]
            self.desk.dispatcher.on_parts(worker, wire.Parts(batch.id, parts), self.desk.now)
            self.desk.finish(worker, seconds, raises="raises" in natures)

    def end_the_overdue(self):
        # Workers that were merely not asked to run are overdue too, but have started nothing.
        while overdue := [worker for worker in self.desk.workers if worker.aborted]:
            self.desk.lose(overdue[0])

    @invariant()
    def batches_are_well_formed(self):
        for worker in self.desk.workers:
            for batch in worker.inbox:
                jobs = [self.jobs[request.id] for request in batch.requests]
                assert 1 <= len(jobs) <= self.desk.settings.batch_size
                assert len({(job.kind, job.batch_key) for job in jobs}) == 1
        running = [id for w in self.desk.workers for batch in w.batches for id in batch]
        assert len(running) == len(set(running))
        live = [self.jobs[id] for id in running if not self.jobs[id].ended]
        sequences = [job.sequence_id for job in live if job.sequence_id]
        assert len(sequences) == len(set(sequences))

    @invariant()
    def the_alarm_is_in_the_future(self):
        assert self.desk.dispatcher.wake_at > self.desk.now

    def teardown(self):
        desk = self.desk
        for _ in range(2000):
            if not desk.dispatcher.open_jobs:
                break
            if busy := [worker for worker in desk.workers if worker.inbox]:
                self.run(busy[0], 1.0)
            elif desk.dispatcher.wake_at < desk.now + 0.1:  # Only an alarm brings a tick.
                desk.tick(desk.dispatcher.wake_at - desk.now + 1e-6)
            else:
                assert set(desk.workers) <= self.retired, "a request waits beside an idle worker"
                desk.add_worker()
        assert not desk.dispatcher.open_jobs
        assert desk.dispatcher.waiting == 0
        for id, outcomes in desk.outcomes.items():
            self.check(id, outcomes)

    def check(self, id, outcomes):
        endings = [o for o in outcomes if isinstance(o, ServeError) or o.final]
        assert endings == ([] if id in self.cancelled else outcomes[-1:] or ["an ending"])
        assert all(o.body == id.encode() for o in outcomes if isinstance(o, wire.Reply))
        assert len(outcomes) - len(endings) <= 1, "a streamed part was sent twice"
        assert not any(isinstance(o, Unavailable) for o in outcomes)
        if self.nature[id] in ("crashes", "hangs"):
            assert self.runs[id] <= 4
        excused = (
            self.nature[id] in ("raises", "crashes", "hangs")
            or id in self.cancelled
            or self.struck[id] >= 2
            or self.jobs[id].streamed
            or self.jobs[id].sequence_id
            or isinstance(endings[0], DeadlineExceeded)
        )
        assert excused or endings[0].status == 200, "an innocent request failed"


TestScheduler = Scheduler.TestCase
TestScheduler.settings = settings(max_examples=400, stateful_step_count=40)
