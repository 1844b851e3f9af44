"""The one thread that runs the model. In each turn, every running sequence advances one step."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future

import torch

from mserve_handlers.huggingface.generation.batch import Batch, Row, read_prompt
from mserve_handlers.huggingface.generation.model import LanguageModel
from mserve_handlers.huggingface.generation.probe import why_not_batched
from mserve_handlers.huggingface.generation.sequence import Sequence
from mserve_handlers.huggingface.generation.solo import generate_alone


class Engine:
    def __init__(self, load: Callable[[], LanguageModel], max_sequences: int) -> None:
        """Returns once the model is loaded. Raises if it cannot be, or cannot generate."""
        self._max_sequences = max_sequences
        self._threads = torch.get_num_threads()
        self._arrivals: queue.SimpleQueue[Sequence] = queue.SimpleQueue()
        self._waiting: deque[Sequence] = deque()
        self._running: list[Sequence] = []
        # Work outside the batch, which goes one step further each time that it is resumed.
        self._errands: dict[Sequence, Generator[None]] = {}
        self._joining: list[Row] = []
        self._batch: Batch | None = None

        loaded: Future[None] = Future()
        threading.Thread(target=self._run, args=[load, loaded], daemon=True).start()
        loaded.result()

    def submit(self, sequence: Sequence) -> None:
        # The worker changes its share of the cores on the caller's thread, which ours would miss.
        self._threads = torch.get_num_threads()
        self._arrivals.put(sequence)

    def counts(self) -> dict[str, int]:
        waiting = len(self._waiting) + self._arrivals.qsize()
        return {"running": len(self._running), "waiting": waiting}

    def _run(self, load: Callable[[], LanguageModel], loaded: Future[None]) -> None:
        try:
            # Loading on another thread would start a second OpenMP team, which slows every step.
            self.model = load()
            if self.model.device.type == "cuda":
                torch.cuda.set_device(self.model.device)
            self.why_not_batched = why_not_batched(self.model)
        except BaseException as error:
            loaded.set_exception(error)
        else:
            loaded.set_result(None)
            self._take_turns()

    @torch.inference_mode()
    def _take_turns(self) -> None:
        while True:
            self._admit()
            if torch.get_num_threads() != self._threads:
                torch.set_num_threads(self._threads)
            self._run_errands()
            self._step_batch()

    def _admit(self) -> None:
        """In order of arrival. Blocks while there is nothing to do."""
        self._running = [sequence for sequence in self._running if not sequence.ended]
        is_idle = not (self._running or self._waiting or self._errands or self._batch)
        if is_idle:
            self._waiting.append(self._arrivals.get())
        while not self._arrivals.empty():
            self._waiting.append(self._arrivals.get())
        while self._waiting and (self._waiting[0].ended or self._has_room(self._waiting[0])):
            sequence = self._waiting.popleft()
            if not sequence.ended:
                self._running.append(sequence)
                self._errands[sequence] = self._begin(sequence)

    def _has_room(self, newcomer: Sequence) -> bool:
        """Room is reserved up to the end, and with padding, so no sequence ever has to give way."""
        sequences = [*self._running, newcomer]
        rows = sum(sequence.beams for sequence in sequences)
        orders = [sequence.order for sequence in sequences]
        if self.model.has_encoder:
            width = max(len(o.prompt) for o in orders) + max(o.max_new_tokens for o in orders)
        else:
            width = max(len(o.prompt) + o.max_new_tokens for o in orders)
        fits = rows <= self._max_sequences and rows * width <= self.model.max_cache_tokens
        return fits or not self._running

    def _begin(self, sequence: Sequence) -> Generator[None]:
        if self.why_not_batched or sequence.beams > 1:
            yield from generate_alone(self.model, sequence)
        else:
            row = yield from read_prompt(self.model, sequence)
            self._joining.append(row)

    def _run_errands(self) -> None:
        for sequence, errand in list(self._errands.items()):
            try:
                if not sequence.ended:
                    next(errand)
                    continue
                errand.close()
            except StopIteration:
                pass
            except Exception as error:
                sequence.fail(error)
            del self._errands[sequence]

    def _step_batch(self) -> None:
        rows, self._joining = [row for row in self._joining if not row.sequence.ended], []
        if self._batch and (rows or any(row.sequence.ended for row in self._batch.rows)):
            rows, self._batch = self._batch.disband() + rows, None
        try:
            if rows:
                self._batch = Batch(self.model, rows)
            if self._batch:
                self._batch.step()
        except Exception:
            # Apart they need less memory, and a fault that lasts will reach only those it concerns.
            rows, self._batch = self._batch.disband() if self._batch else rows, None
            self._errands |= {row.sequence: self._finish_apart(row) for row in rows}

    def _finish_apart(self, row: Row) -> Generator[None]:
        batch = Batch(self.model, [row])
        while True:
            batch.step()
            yield
