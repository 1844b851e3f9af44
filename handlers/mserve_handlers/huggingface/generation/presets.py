"""Tells a text-to-text model what to do: summarise, or translate between two languages."""

from typing import Any

from mserve_handlers.huggingface.bodies import BadInput
from mserve_handlers.huggingface.generation.prompts import Prompts


def preset(
    prompts: Prompts, task: str | None, source: str | None, target: str | None
) -> dict[str, Any]:
    """Options for `generate`, and perhaps a "prefix". Sets the tokenizer's language too."""
    presets = getattr(prompts.model.network.config, "task_specific_params", None) or {}
    pairs = [name for name in presets if name.startswith("translation_")]
    tokenizer: Any = prompts.tokenizer
    if bool(source) != bool(target):
        raise BadInput("Give both src_lang and tgt_lang, or neither.")
    if not source and task and task.startswith("translation-") and "-to-" in task:
        source, _, target = task.removeprefix("translation-").partition("-to-")

    if hasattr(tokenizer, "src_lang"):  # A multilingual model, which has a token for each language.
        own = prompts.model.tokenizer.src_lang
        if source and target:
            _language_token(tokenizer, source)
        tokenizer.src_lang = source or own
        return {"forced_bos_token_id": _language_token(tokenizer, target)} if target else {}
    if source:
        if (name := f"translation_{source}_to_{target}".lower()) in presets:
            return dict(presets[name])
        own = getattr(tokenizer, "source_lang", None), getattr(tokenizer, "target_lang", None)
        if own == (source, target):
            return {}
        raise BadInput(
            f"The model does not say that it translates {source!r:.30} to {target!r:.30}. "
            + (_listed(pairs) if pairs else "Leave out src_lang and tgt_lang.")
        )
    if task == "translation" and pairs:
        if len(pairs) > 1:
            raise BadInput(f"Give src_lang and tgt_lang. {_listed(pairs)}")
        task = pairs[0]
    return dict(presets.get(task, {})) if prompts.model.has_encoder else {}


def _listed(pairs: list[str]) -> str:
    names = (pair.removeprefix("translation_").replace("_", " ") for pair in pairs)
    return f"It translates {', '.join(names)}."


def _language_token(tokenizer: Any, language: str) -> int:
    for spelling in (f"__{language}__", language):
        if spelling in tokenizer.all_special_tokens:
            return int(tokenizer.convert_tokens_to_ids(spelling))
    examples = ", ".join(token.strip("_") for token in tokenizer.all_special_tokens[-3:])
    raise BadInput(f"The model has no language {language!r:.30}. Its codes look like {examples}.")
