"""What the frontend, templates and workers say to each other. See `mserve.frames` for how."""

import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from mserve_handlers.diagnosis import Diagnosis
from mserve_handlers.metrics import Sample

if TYPE_CHECKING:
    Body = bytes | bytearray
else:
    Body = bytearray  # Decoded straight into the type that handlers expect, which saves a copy.


class Kind(enum.IntEnum):
    """Requests of different kinds never share a batch."""

    PREDICT = 0
    EXPLAIN = 1
    DESCRIBE = 2


class Request(msgspec.Struct, array_like=True, gc=False):
    """A request as the client sent it. Only the worker looks inside the body."""

    id: str
    body: Body | None = None
    content_type: str = ""
    headers: Sequence[tuple[bytes, bytes]] = ()
    fields: dict[str, Body] | None = None  # Named inputs beside or in place of the body.
    url_path: str = ""
    sent_apart: tuple[str | None, ...] = ()  # Large fields, and None for the body.


class Reply(msgspec.Struct, array_like=True, gc=False):
    """The answer, or one part of the answer, to the request at `index` in its batch."""

    index: int
    status: int
    body: bytes = b""
    headers: dict[str, str] = {}
    reason: str = ""
    final: bool = True
    error: str | None = None  # Set in place of a body when the request has failed.
    paused: bool = False  # No answer yet: the handler returned `Steps`, which have more to do.


class Message(msgspec.Struct, array_like=True, tag=True, gc=False):
    pass


class Ranks(msgspec.Struct):
    """How torchrun starts the processes of a parallel worker."""

    count: int
    all_get_requests: bool
    arguments: list[str]


class Load(Message):
    """The first message to a worker: which model to load, and how to run it."""

    name: str
    version: str
    model_dir: str
    handler: str
    manifest: dict[str, Any] | None
    config_file: str | None
    envelope: str | None
    batch_size: int
    continuous: bool
    concurrent: bool
    response_timeout_s: float
    warmup_files: tuple[str, ...]
    decode_bodies: bool
    max_response_bytes: int
    limit_image_pixels: bool
    sequence_headers: tuple[str, str, str]
    metrics_config: str | None
    log_level: str
    gpu_id: int | None = None
    threads: int | None = None
    environment: dict[str, str] = {}
    ranks: Ranks | None = None
    overlap: bool = False


class Batch(Message):
    id: int
    kind: Kind
    requests: list[Request]


class Cancel(Message):
    """Nobody waits for this batch any more. Only async handlers can be interrupted."""

    batch_id: int


class Abandon(Message):
    """Nobody waits for this paused request any more."""

    request_id: str


class SetThreads(Message):
    count: int


class Ready(Message):
    imported: frozenset[str]  # Top-level modules, from which the best template is chosen.


class Dying(Message):
    """A worker's last words: why it cannot load, or cannot go on."""

    diagnosis: Diagnosis


class Parts(Message):
    """Streamed replies from a batch that is still running."""

    batch_id: int
    replies: list[Reply]


class Done(Message):
    """The end of a batch, with one reply for each request.

    If the handler raised, `failure` says why. The requests at `suspects` were in that call, and
    their replies are errors that count only if the retry policy gives up on them.
    """

    batch_id: int
    replies: list[Reply]
    seconds: float
    samples: Sequence[Sample] = ()
    failure: Diagnosis | None = None
    suspects: Sequence[int] = ()


class CallModel(Message):
    """A handler's request to another model, made while it ran this batch."""

    id: int
    batch_id: int
    model: str
    version: str | None
    body: bytes
    content_type: str


class CallResult(Message):
    call_id: int
    reply: Reply


class Forked(Message):
    pid: int


class NotForked(Message):
    errno: int


class Exited(Message):
    pid: int
    code: int  # Negative for a signal, as in `subprocess`.


ToWorker = Load | Batch | Cancel | Abandon | SetThreads
FromWorker = Ready | Dying | Parts | Done
FromTemplate = Forked | NotForked | Exited
