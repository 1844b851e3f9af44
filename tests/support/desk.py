"""A dispatcher on a desk: pretend workers, and a clock that moves only when told to."""

import itertools

from mserve import wire
from mserve.config.model_settings import ModelSettings
from mserve.errors import ServeError
from mserve.scheduling.dispatcher import Dispatcher
from mserve.scheduling.job import Job
from mserve_handlers.diagnosis import Diagnosis


class PretendWorker:
    def __init__(self):
        self.inbox = []
        self.last_started = 0
        self.aborted = self.dismissed = False

    def send(self, message):
        assert not self.dismissed
        if isinstance(message, wire.Batch):
            self.inbox.append(message)

    def flush(self):
        pass

    def abort(self):
        self.aborted = True

    def dismiss(self):
        assert not self.inbox
        self.dismissed = True

    @property
    def batches(self):
        return [[request.id for request in batch.requests] for batch in self.inbox]


class Desk:
    def __init__(self, workers=1, max_queue_bytes=1 << 30, **settings):
        self.now = 0.0
        self.outcomes = {}
        self.settings = ModelSettings(**settings)
        self.dispatcher = Dispatcher("m", self.settings, max_queue_bytes, "end")
        self.workers = []
        self._ids = itertools.count()
        for _ in range(workers):
            self.add_worker()

    def tick(self, seconds=0.0):
        self.now += seconds
        self.dispatcher.tick(self.now)
        self.workers = [worker for worker in self.workers if not worker.dismissed]

    def add_worker(self):
        self.workers.append(worker := PretendWorker())
        self.dispatcher.add_worker(worker)
        self.tick()
        return worker

    def submit(self, id=None, body=b"x", **fields):
        id = id or f"r{next(self._ids)}"
        outcomes = []
        job = Job(wire.Request(id, body), outcomes.append, self.now, **fields)
        self.dispatcher.submit(job)
        self.outcomes[id] = outcomes
        self.tick()
        return job

    def start(self, worker):
        worker.last_started = worker.inbox[0].id
        return worker.inbox[0]

    def finish(self, worker=None, seconds=1.0, raises=False, **fields):
        """The worker answers its oldest batch, each request with its own id."""
        worker = worker or self.workers[0]
        batch = self.start(worker)
        del worker.inbox[0]
        ids = [request.id for request in batch.requests]
        replies = [wire.Reply(i, 200, id.encode(), **fields) for i, id in enumerate(ids)]
        done = wire.Done(batch.id, replies, seconds)
        if raises:
            done.replies = [wire.Reply(i, 503, error=f"raised on {id}") for i, id in enumerate(ids)]
            done.failure, done.suspects = Diagnosis("raised"), range(len(ids))
        self.dispatcher.on_done(worker, done, self.now)
        self.tick()
        return ids

    def lose(self, worker=None):
        worker = worker or self.workers[0]
        self.workers.remove(worker)
        self.dispatcher.on_lost(worker, worker.last_started, ServeError("Worker died."))
        self.tick()

    def status(self, id):
        return [outcome.status for outcome in self.outcomes[id]]
