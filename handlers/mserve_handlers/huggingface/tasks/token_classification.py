"""Token classification, with the entities that transformers' pipeline would find."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from torch import Tensor
from transformers import AutoModelForTokenClassification

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.checkpoint import Checkpoint
from mserve_handlers.huggingface.inputs import read_string
from mserve_handlers.huggingface.runner import Forward
from mserve_handlers.huggingface.settings import Settings
from mserve_handlers.huggingface.tasks.encoder import labels_of, unpadded
from mserve_handlers.huggingface.tasks.windowed import WindowedTask
from mserve_handlers.huggingface.windows import Document, Window

Entity = dict[str, Any]


class Unit(NamedTuple):
    """A token or a word, by the document's tokens that it is made of."""

    own: range
    label: str
    score: float


class TokenClassification(WindowedTask):
    parameters = ("aggregation_strategy", "ignore_labels", "stride", "truncation")

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        model = checkpoint.load_model(AutoModelForTokenClassification, settings.dtype)
        self._labels = labels_of(model)
        super().__init__(checkpoint, settings, model)
        vocabulary = self._tokenizer.plain.backend_tokenizer.model
        self._marks_pieces = bool(getattr(vocabulary, "continuing_subword_prefix", None))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"labels": self._labels}

    def read(self, forward: Forward, batch: dict[str, Tensor]) -> Iterable[Tensor]:
        return unpadded(forward(**batch).logits, batch)

    def split(self, name: str, item: Any, settings: Settings) -> tuple[Document, list[Window]]:
        parts = (read_string(name, item),)
        document = Document(self._tokenizer, name, parts, settings.max_request_tokens)
        limit, length = self._tokenizer.limit, len(document.ids)
        if settings.stride is not None:
            return document, document.windows(limit, settings.stride)
        if length + document.frame > limit and not settings.truncation:
            raise BadInput(
                f"{name} has {length + document.frame} tokens, but the model takes at most "
                f'{limit}. To read it in overlapping windows, send "parameters": {{"stride": '
                f'{limit // 4}}}. To read only its start, send {{"truncation": true}}.'
            )
        return document, [document.window(range(min(length, limit - document.frame)))]

    def answer(
        self, document: Document, scored: Sequence[tuple[Window, Tensor]], settings: Settings
    ) -> list[Entity]:
        found = [
            entity
            for window, logits in scored
            for entity in self._entities(document, window, logits, settings)
        ]
        return found if len(scored) == 1 else _without_overlaps(found)

    def _entities(
        self, document: Document, window: Window, logits: Tensor, settings: Settings
    ) -> Iterator[Entity]:
        scores = logits[window.offset :][: len(window.own)].softmax(-1)
        pieces = self._pieces(document, window.own)
        units = self._units(document, window.own, scores, pieces, settings.aggregation_strategy)
        join = self._tokenizer.plain.convert_tokens_to_string

        def place(first: Unit, last: Unit) -> Entity:
            return {
                "start": document.spans[first.own[0]][0],
                "end": document.spans[last.own[-1]][1],
            }

        if settings.aggregation_strategy == "none":
            for index, unit in enumerate(units, window.offset):
                if unit.label not in settings.ignore_labels:
                    facts = {"entity": unit.label, "score": unit.score, "index": index}
                    yield facts | {"word": pieces[unit.own[0]]} | place(unit, unit)
            return
        for group in _groups(units):
            if (kind := group[0].label.split("-", 1)[-1]) in settings.ignore_labels:
                continue
            parts = [[pieces[index] for index in unit.own] for unit in group]
            is_by_token = settings.aggregation_strategy == "simple"
            word = join([part[0] if is_by_token else join(part) for part in parts])
            score = fmean(unit.score for unit in group)
            yield {"entity_group": kind, "score": score, "word": word} | place(group[0], group[-1])

    def _pieces(self, document: Document, own: range) -> dict[int, str]:
        """Each token as the vocabulary spells it, or as the text does if it is unknown."""
        tokenizer = self._tokenizer.plain
        unknown = tokenizer.unk_token_id
        spell = tokenizer.backend_tokenizer.id_to_token
        return {
            index: document.text[slice(*document.spans[index])]
            if token == unknown
            else spell(token)
            for index, token in zip(own, document.ids[own.start : own.stop], strict=True)
        }

    def _units(
        self, document: Document, own: range, scores: Tensor, pieces: dict[int, str], strategy: str
    ) -> Iterator[Unit]:
        best, labels = (part.tolist() for part in scores.max(-1))
        by_token = strategy in ("none", "simple")
        starts = [
            row
            for row, index in enumerate(own)
            if by_token or row == 0 or not self._continues_word(document, index, pieces[index])
        ]
        for start, end in zip(starts, [*starts[1:], len(own)], strict=True):
            row = max(range(start, end), key=best.__getitem__) if strategy == "max" else start
            score, label = best[row], labels[row]
            if strategy == "average" and end - start > 1:
                score, label = (part.item() for part in scores[start:end].mean(0).max(-1))
            yield Unit(own[start:end], self._labels[label], score)

    def _continues_word(self, document: Document, index: int, piece: str) -> bool:
        start, end = document.spans[index]
        if self._marks_pieces:
            return len(piece) != end - start
        is_known = document.ids[index] != self._tokenizer.plain.unk_token_id
        return is_known and start > 0 and " " not in document.text[start - 1 : start + 1]


def _groups(units: Iterable[Unit]) -> list[list[Unit]]:
    """Neighbours of one kind belong together, unless the later one's label starts with B-."""
    groups: list[list[Unit]] = []
    previous = None
    for unit in units:
        kind = unit.label[2:] if unit.label.startswith(("B-", "I-")) else unit.label
        if kind != previous or unit.label.startswith("B-"):
            groups.append([])
        groups[-1].append(unit)
        previous = kind
    return groups


def _without_overlaps(entities: list[Entity]) -> list[Entity]:
    """Where windows disagree, the longer entity stands, or else the surer."""
    kept: list[Entity] = []
    for entity in sorted(entities, key=lambda entity: entity["start"]):
        if kept and entity["start"] < kept[-1]["end"]:
            kept[-1] = max(kept[-1], entity, key=lambda e: (e["end"] - e["start"], e["score"]))
        else:
            kept.append(entity)
    return kept
