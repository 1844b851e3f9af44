"""What all pools share: templates, worker numbers, cores and GPUs."""

import asyncio
import itertools
import os
from collections.abc import Container, Iterable

from mserve.config.settings import Settings
from mserve.gpus import Gpus
from mserve.supervision.machine import usable_cores
from mserve.supervision.placement import Device
from mserve.supervision.template import Runtime, Template
from mserve.supervision.worker import WorkerProcess, WorkerState
from mserve.wire import SetThreads

_UNKNOWN_FREE_BYTES = 1 << 60  # Load alone then decides.
_SECRETS = ("MSERVE_INFERENCE_KEY", "MSERVE_MANAGEMENT_KEY", "MSERVE_API_KEY")


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self.gpus = Gpus(settings.number_of_gpu)
        self.workers: list[WorkerProcess] = []
        self._first_number = settings.initial_worker_port
        self.cores = min(filter(None, (usable_cores(), settings.number_of_cores)))
        self._wanted: dict[object, int] = {}
        self._templates: dict[Runtime, Template] = {}
        self._users: set[tuple[Runtime, object]] = set()
        self._closing: set[asyncio.Task[None]] = set()
        hidden = settings.blacklist_env_vars
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if name not in _SECRETS and not (hidden and hidden.fullmatch(name))
        }
        if len(self.gpus) > 1:  # CUDA would put the fastest first, and so disagree with NVML.
            self._environment.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")

    @property
    def threads_per_worker(self) -> int:
        return max(1, self.cores // max(1, sum(self._wanted.values())))

    def free_number(self) -> int:
        """The lowest, so that a replacement keeps its predecessor's name in logs and metrics."""
        taken = {worker.number for worker in self.workers}
        return next(n for n in itertools.count(self._first_number) if n not in taken)

    def devices(self, gpu_ids: Iterable[int], own: Container[WorkerProcess]) -> list[Device]:
        devices = []
        for gpu_id in gpu_ids:
            usage = self.gpus.usage(gpu_id)
            here = [worker for worker in self.workers if gpu_id in worker.gpu_ids]
            promised = sum(w.gpu_bytes_expected for w in here if w.state is WorkerState.LOADING)
            free = usage.total_bytes - usage.used_bytes - promised if usage else _UNKNOWN_FREE_BYTES
            devices.append(Device(gpu_id, free, len(here), sum(worker in own for worker in here)))
        return devices

    def share_cores(self, pool: object, workers: int) -> None:
        """Note how many workers a pool wants, and tell everyone if their share has changed."""
        before = self.threads_per_worker
        self._wanted[pool] = workers
        if not workers:
            del self._wanted[pool]
        if self.threads_per_worker != before:
            for worker in self.workers:
                if not worker.dismissed:
                    worker.send(SetThreads(self.threads_per_worker))

    def retain(self, runtime: Runtime, pool: object) -> None:
        self._users.add((runtime, pool))

    def release(self, pool: object) -> None:
        self._users = {(runtime, user) for runtime, user in self._users if user is not pool}
        for runtime in self._templates.keys() - {runtime for runtime, _ in self._users}:
            self._discard_template(runtime)

    def template(self, runtime: Runtime) -> Template:
        """The template of a retained runtime, started now if there is none alive."""
        if not (runtime in self._templates and self._templates[runtime].alive):
            self._discard_template(runtime)
            self._templates[runtime] = Template(runtime, self._environment)
        return self._templates[runtime]

    async def close(self) -> None:
        for runtime in list(self._templates):
            self._discard_template(runtime)
        await asyncio.gather(*self._closing)

    def _discard_template(self, runtime: Runtime) -> None:
        if template := self._templates.pop(runtime, None):
            closing = asyncio.create_task(template.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
