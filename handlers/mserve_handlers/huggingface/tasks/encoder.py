"""What the tasks that run a text encoder share: a tokenizer, a runner and batching."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar, NamedTuple

from torch import Tensor
from transformers import PreTrainedModel

from mserve_handlers.huggingface.bodies import Payload
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.runner import Forward, Runner
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.huggingface.tokens import Text, Tokenizer, Tokens

PROBE = (
    "The first half drags, and yet by the end I did not want to leave the cinema.",
    "No.",
    "It rained on Tuesday.",
)


class Job(NamedTuple):
    sequences: list[Tokens]
    # Makes the reply from what `read` kept of each sequence.
    reply: Callable[[Sequence[Tensor]], Any]


class EncoderTask(ABC):
    # Parameters that may stand beside "inputs", as well as under "parameters".
    root_parameters: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        checkpoint: Checkpoint,
        settings: Settings,
        model: PreTrainedModel,
        first_token_only: bool = False,
        trained_length: int | None = None,
    ) -> None:
        self._settings = settings
        self._tokenizer = Tokenizer(
            checkpoint.load_tokenizer(), model, settings.max_length, trained_length
        )
        self._runner = Runner(
            checkpoint,
            model,
            self.read,
            [self.probe(text) for text in PROBE],
            accelerate=settings.accelerate,
            first_token_only=first_token_only,
        )

    @abstractmethod
    def prepare(self, payload: Payload) -> Job: ...

    @abstractmethod
    def read(self, forward: Forward, batch: dict[str, Tensor]) -> Iterable[Tensor]:
        """Run one pass, and give for each sequence a matrix of what its reply will need."""

    def probe(self, text: str) -> Tokens:
        return self._tokenizer.encode_one(Text("The probe", (text,)), truncation=True)

    def run(self, jobs: Iterable[Job]) -> list[Any]:
        """`jobs` may be lazy. A GPU then runs the first while the later ones are tokenised."""
        taken: list[Job] = []

        def sequences() -> Iterator[Tokens]:
            for job in jobs:
                taken.append(job)
                yield from job.sequences

        outputs = iter(self._runner.run(sequences()))
        return [job.reply(list(islice(outputs, len(job.sequences)))) for job in taken]

    def describe(self) -> dict[str, Any]:
        facts = {"task": self._settings.task, "token_limit": self._tokenizer.limit}
        return facts | self._runner.describe()


def labels_of(model: PreTrainedModel) -> list[str]:
    return [label for _, label in sorted((model.config.id2label or {}).items())]


def unpadded(rows: Tensor, batch: dict[str, Tensor]) -> list[Tensor]:
    """Each sequence's rows of a tensor that has one for each token."""
    lengths = batch["attention_mask"].sum(1).tolist()
    return [sequence[:length] for sequence, length in zip(rows, lengths, strict=True)]


def shaped_like(inputs: Any, results: list[Any]) -> Any:
    """A list of inputs gets a list of results, and one input gets its result."""
    return results if isinstance(inputs, list) else results[0]
