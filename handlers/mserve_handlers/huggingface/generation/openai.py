"""OpenAI's completions and chat completions."""

import time
import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

import msgspec

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.generation.order import Ending, Order, Piece, text_of
from mserve_handlers.huggingface.generation.parameters import Count, Sampling, read_parameters
from mserve_handlers.huggingface.generation.prompts import Prompts

_IDLE = {
    "best_of": [1],
    "echo": [False],
    "logit_bias": [{}],
    "logprobs": [False],
    "modalities": [["text"]],
    "parallel_tool_calls": [False, True],
    "response_format": [{"type": "text"}],
    "store": [False],
    "suffix": [""],
    "tool_choice": ["none", "auto"],
    "tools": [[]],
    "top_logprobs": [0],
}


class _StreamOptions(msgspec.Struct, forbid_unknown_fields=True):
    include_usage: bool | None = None


class _Request(Sampling, kw_only=True):
    model: str = ""
    max_tokens: Count | None = None
    n: Count = 1
    stream: bool = False
    stream_options: _StreamOptions = msgspec.field(default_factory=_StreamOptions)
    user: str = ""  # A label for the caller's own records.


class _CompletionRequest(_Request, kw_only=True):
    prompt: str | list[str | int | list[int]]


class _Part(msgspec.Struct):
    type: Literal["text"]
    text: str


class _Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part]
    name: str | None = None
    tool_calls: Annotated[list[Any], msgspec.Meta(max_length=0)] | None = None

    def for_template(self) -> dict[str, str]:
        text = self.content
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": text if isinstance(text, str) else "\n".join(part.text for part in text),
            **({"name": self.name} if self.name else {}),
        }


class _ChatRequest(_Request, kw_only=True):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    max_completion_tokens: Count | None = None


class Completion:
    _ID_PREFIX = "cmpl"
    _OBJECT = _CHUNK_OBJECT = "text_completion"
    _USUAL_NEW_TOKENS = 16
    _CONTINUES_PROMPT = True

    def __init__(self, document: dict[str, Any], prompts: Prompts, model_name: str) -> None:
        request, encoded = self._read(document, prompts)
        self.streams = request.stream
        self._streams_usage = bool(request.stream_options.include_usage)
        self._prompt_tokens = sum(map(len, encoded))
        self._heading = {
            "id": f"{self._ID_PREFIX}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model_name,
        }
        options = request.options()
        limits = options | {"max_new_tokens": request.max_tokens} if request.max_tokens else options
        self.orders = [
            Order(
                prompt,
                prompts.new_tokens(prompt, limits, self._USUAL_NEW_TOKENS),
                options,
                continues_prompt=self._CONTINUES_PROMPT,
                **request.order_fields(copy),
            )
            for prompt in encoded
            for copy in range(request.n)
        ]

    def whole(self, results: list[list[Piece]]) -> Any:
        choices = [_choice(pieces[-1], self._content(text_of(pieces))) for pieces in results]
        usage = self._usage(sum(map(len, results)))
        return {**self._heading, "object": self._OBJECT, "choices": choices, "usage": usage}

    async def events(self, pieces: AsyncIterator[Piece]) -> AsyncIterator[Any]:
        heading = {**self._heading, "object": self._CHUNK_OBJECT}
        begun: set[int] = set()
        count = 0
        async for piece in pieces:
            count += 1
            delta = self._delta(piece.text, is_first=piece.index not in begun)
            begun.add(piece.index)
            yield {**heading, "choices": [_choice(piece, delta)]}
        if self._streams_usage:
            yield {**heading, "choices": [], "usage": self._usage(count)}
        yield "[DONE]"

    def error_event(self, message: str) -> Any:
        return {"error": {"message": message, "type": "server_error", "param": None, "code": None}}

    def _read(self, document: dict[str, Any], prompts: Prompts) -> tuple[_Request, list[list[int]]]:
        request = read_parameters(document, _CompletionRequest, _IDLE)
        given: Any = request.prompt
        if isinstance(given, str) or all(isinstance(each, int) for each in given):
            given = [given]
        if any(isinstance(each, int) for each in given):
            raise BadInput("The prompt mixes tokens with texts or lists. Send one kind.")
        prompts.check_count(len(given) * request.n)
        return request, [prompts.encode(each) if isinstance(each, str) else each for each in given]

    def _content(self, text: str) -> dict[str, Any]:
        return {"text": text}

    def _delta(self, text: str, is_first: bool) -> dict[str, Any]:
        return {"text": text}

    def _usage(self, generated: int) -> dict[str, int]:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": generated,
            "total_tokens": self._prompt_tokens + generated,
        }


class ChatCompletion(Completion):
    _ID_PREFIX = "chatcmpl"
    _OBJECT, _CHUNK_OBJECT = "chat.completion", "chat.completion.chunk"
    _USUAL_NEW_TOKENS = 1024
    _CONTINUES_PROMPT = False

    def _read(self, document: dict[str, Any], prompts: Prompts) -> tuple[_Request, list[list[int]]]:
        request = read_parameters(document, _ChatRequest, _IDLE)
        request.max_tokens = request.max_completion_tokens or request.max_tokens
        prompts.check_count(request.n)
        return request, [prompts.encode_chat([each.for_template() for each in request.messages])]

    def _content(self, text: str) -> dict[str, Any]:
        return {"message": {"role": "assistant", "content": text}}

    def _delta(self, text: str, is_first: bool) -> dict[str, Any]:
        return {"delta": {"role": "assistant", "content": text} if is_first else {"content": text}}


def _choice(piece: Piece, content: dict[str, Any]) -> dict[str, Any]:
    reason = piece.ending and ("length" if piece.ending is Ending.LENGTH else "stop")
    return {"index": piece.index, **content, "logprobs": None, "finish_reason": reason}
