"""The entry point: gives each request's orders to the engine, and its pieces to the client."""

import asyncio
import contextlib
import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mserve_handlers.context import Context, is_describe, is_explain
from mserve_handlers.envelopes import never_enveloped
from mserve_handlers.errors import PredictionException
from mserve_handlers.huggingface.bodies import read_object, read_payload, read_route
from mserve_handlers.huggingface.checkpoint import open_checkpoint
from mserve_handlers.huggingface.detect import TEXT_GENERATION, TEXT_TO_TEXT, named_task
from mserve_handlers.huggingface.generation.engine import Engine
from mserve_handlers.huggingface.generation.inference_api import Generation
from mserve_handlers.huggingface.generation.model import LanguageModel
from mserve_handlers.huggingface.generation.openai import ChatCompletion, Completion
from mserve_handlers.huggingface.generation.order import Dialogue, Order, Piece
from mserve_handlers.huggingface.generation.prompts import Prompts
from mserve_handlers.huggingface.generation.sequence import Sequence
from mserve_handlers.huggingface.generation.settings import Settings
from mserve_handlers.huggingface.settings import configure
from mserve_handlers.streaming import send_intermediate_predict_response

logger = logging.getLogger(__name__)

Body = Mapping[str, bytearray]

_OPENAI_ROUTES = {"v1/completions": Completion, "v1/chat/completions": ChatCompletion}


class GenerationHandler:
    # Form decoding would turn the "+" and "&" of a prompt sent by `curl -d` into something else.
    raw_bodies = True

    def initialize(self, context: Context) -> None:
        settings = configure(Settings(), context.model_yaml_config)
        checkpoint = open_checkpoint(context, settings.trust_remote_code)
        if checkpoint.compile_options is not None:
            logger.warning("pt2.compile has no effect on a model that generates text.")
        self._task = named_task(context.model_yaml_config)
        self._engine = Engine(lambda: LanguageModel(checkpoint, settings), settings.max_sequences)
        self._model = self._engine.model
        self._pipeline_tag = TEXT_TO_TEXT if self._model.has_encoder else TEXT_GENERATION
        self._prompts = Prompts(self._model, checkpoint.load_tokenizer(), settings)
        # Tokenising a long prompt on the event loop would hold up every stream.
        self._reader = ThreadPoolExecutor(1, "prompts")
        logger.info("%(task)s runs on the %(path)s path: %(path_detail)s", self._describe())

    @never_enveloped
    async def handle(self, data: list[Body], context: Context) -> list[Any]:
        if is_describe(context):
            return [self._describe() for _ in data]
        if is_explain(context):
            message = "A model that generates text gives no explanations. Use /predictions."
            return [PredictionException(message, 501) for _ in data]
        return await asyncio.gather(*(self._answer(row, context, i) for i, row in enumerate(data)))

    async def _answer(self, row: Body, context: Context, index: int) -> Any:
        try:
            dialogue = await asyncio.get_running_loop().run_in_executor(
                self._reader, self._read, row, context, index
            )
        except PredictionException as refusal:
            return refusal.with_traceback(None)
        async with contextlib.aclosing(self._generate(dialogue.orders)) as pieces:
            if dialogue.streams:
                return await _stream(dialogue, pieces, context, index)
            results: list[list[Piece]] = [[] for _ in dialogue.orders]
            async for piece in pieces:
                results[piece.index].append(piece)
            return dialogue.whole(results)

    def _read(self, row: Body, context: Context, index: int) -> Dialogue:
        request = context.request_processor[index]
        route = read_route(request, self._pipeline_tag, _OPENAI_ROUTES, context.model_name)
        content_type = context.get_request_header(index, "Content-Type")
        if route:
            document = read_object(row, content_type)
            return _OPENAI_ROUTES[route](document, self._prompts, context.model_name)
        return Generation(read_payload(row, content_type, ["stream"]), self._prompts, self._task)

    async def _generate(self, orders: list[Order]) -> AsyncGenerator[Piece]:
        """Closing this, as when the client leaves, ends whatever is unfinished."""
        loop = asyncio.get_running_loop()
        arrived: asyncio.Queue[Piece | Exception] = asyncio.Queue()

        def deliver(outcome: Piece | Exception) -> None:
            loop.call_soon_threadsafe(arrived.put_nowait, outcome)

        sequences = [Sequence(self._model, order, i, deliver) for i, order in enumerate(orders)]
        try:
            for sequence in sequences:
                self._engine.submit(sequence)
            unfinished = len(sequences)
            while unfinished:
                outcome = await arrived.get()
                if isinstance(outcome, Exception):
                    raise outcome  # As it is, for the worker to recognise a broken device.
                unfinished -= outcome.ending is not None
                yield outcome
        finally:
            for sequence in sequences:
                sequence.ended = True

    def _describe(self) -> dict[str, Any]:
        reason = self._engine.why_not_batched
        sharing = f"sequences take turns, as {reason}" if reason else "sequences share each step"
        return {
            "task": self._pipeline_tag,
            "path": "interleaved" if reason else "batched",
            "path_detail": f"{self._model.kernel}; {sharing}",
            "max_length": self._prompts.max_length,
            "max_cache_tokens": self._model.max_cache_tokens,
            **self._engine.counts(),
        }


async def _stream(
    dialogue: Dialogue, pieces: AsyncIterator[Piece], context: Context, index: int
) -> bytes:
    def send(data: Any) -> None:
        # In ASCII, as some clients split lines at Unicode's line separators too.
        event = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
        request = {0: context.get_request_id(index) or ""}
        send_intermediate_predict_response([event], request, "", 200, context)

    context.set_response_content_type(index, "text/event-stream")
    has_begun = False
    try:
        async for data in dialogue.events(pieces):
            send(data)
            has_begun = True
    except Exception as error:
        if has_begun:  # Before that, the status can still say so.
            summary = str(error).partition("\n")[0]
            send(dialogue.error_event(f"Generation failed: {type(error).__name__}: {summary}"))
        raise
    return b""
