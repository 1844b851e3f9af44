"""`torch.compile` for a server: it compiles early, never stalls on a new shape, and never fails."""

import logging
import os
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import platformdirs
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

logger = logging.getLogger(__name__)

_USUAL_IMAGE = (224, 224)


class Compiled:
    """Calls `function` through torch.compile. If that fails, says why and calls it as it is.

    The first call with each kind of arguments compiles, for sizes that may vary. A later call that
    the compiled code cannot take runs uncompiled rather than wait. `batched` says that the first
    dimension of every argument is a batch.
    """

    def __init__(
        self, function: Callable[..., Any], options: Mapping[str, Any], batched: bool = True
    ) -> None:
        self.failure: str | None = None
        self.plain = function
        self._options = {"dynamic": True, **options}
        self._batched = batched
        self._kinds: set[Hashable] = set()

        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        try:
            _keep_cache()
            self._compiling = torch.compile(call, **self._options)
            # Whoever sets `dynamic: false` wants code for each shape, and accepts the wait.
            is_static = self._options["dynamic"] is False
            self._compiled = self._compiling if is_static else torch._dynamo.run(call)
        except Exception as error:
            self._give_up(error)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree_flatten((args, kwargs))
        # Explanations hook into layers and need gradients, which the compiled code has left out.
        if self.failure or any(getattr(leaf, "requires_grad", False) for leaf in leaves):
            return self.plain(*args, **kwargs)
        kind = (structure, _modes(), *map(_kind_of, leaves))
        try:
            if kind in self._kinds:
                return self._compiled(*args, **kwargs)
            output = self._compile(args, kwargs)
            self._kinds.add(kind)
            return output
        except Exception as error:
            failure = error
        # If the input is at fault, this raises the plain error and the function stays compiled.
        output = self.plain(*args, **kwargs)
        self._give_up(failure)
        return output

    def check(self, agrees: Callable[[], bool]) -> str | None:
        """Stay compiled only if `agrees`, which calls this function, holds. Returns why not."""
        if not agrees() and not self.failure:
            self._give_up(ArithmeticError("the compiled answers differed from the plain ones"))
        return self.failure

    def _compile(self, *arguments: Any) -> Any:
        from torch.fx.experimental import _config as shapes

        args, kwargs = arguments
        started_s = time.perf_counter()
        # Otherwise two sizes that happen to be equal now would have to stay equal.
        with shapes.patch(use_duck_shape=False):  # type: ignore[attr-defined]
            output = self._compiling(*args, **kwargs)
            if self._batched:
                output = tree_map_only(Tensor, Tensor.clone, output)  # CUDA graphs reuse theirs.
                for other_args, other_kwargs in self._other_batch(arguments):
                    self._compiling(*other_args, **other_kwargs)
        logger.info("torch.compile took %.1f s.", time.perf_counter() - started_s)
        return output

    def _other_batch(self, arguments: Any) -> Iterator[Any]:
        """torch compiles a batch of one apart from all larger ones, so this is the missing case."""
        sizes = {leaf.shape[:1] for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)}
        if len(sizes) != 1 or sizes & {(), (0,)}:
            return
        copies = 2 if sizes == {(1,)} else 1

        def resized(tensor: Tensor) -> Tensor:
            with torch.inference_mode(tensor.is_inference()):
                return torch.cat([tensor[:1]] * copies)

        other = args, kwargs = tree_map_only(Tensor, resized, arguments)
        try:
            self.plain(*args, **kwargs)
        except Exception:
            return  # The model takes just one size of batch.
        yield other

    def _give_up(self, error: Exception) -> None:
        # torch adds graphs and stacks after the cause.
        cause = " ".join(str(error).strip().splitlines()[:2])
        logger.debug("torch.compile failed.", exc_info=error)
        self.failure = f"{type(error).__name__}: {cause}"
        logger.warning(
            "Serving the model uncompiled, because torch.compile with %s failed. %s",
            self._options,
            self.failure,
        )


def compile_or_keep(model: Any, options: Mapping[str, Any]) -> Any:
    """The model as torch.compile wraps it, but with the behaviour of `Compiled`."""
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        logger.warning("Ignoring pt2.compile, which applies only to eager and exported models.")
        return model
    forward = Compiled(model, options)
    if forward.failure:
        return model
    wrapped: Any = torch.compile(model, **options)
    wrapped.forward = forward
    return wrapped


def warm_up(model: Any) -> None:
    """Compile what `compile_or_keep` gave, on an input that suits the model's first layer."""
    compiled = getattr(model, "forward", None)
    if not isinstance(compiled, Compiled):
        return
    try:
        example = _example_for(model)
        with torch.inference_mode():
            compiled.plain(example)
    except Exception:
        logger.warning(
            "The first request will wait for torch.compile, because the model's input cannot be "
            "told from its first layer. To compile before the model is ready, add a sample "
            "request to the archive and name it under warmupFiles in model-config.yaml."
        )
        return
    with torch.inference_mode():
        compiled(example)


def _example_for(model: torch.nn.Module) -> Tensor:
    first = next(module for module in model.modules() if list(module.parameters(recurse=False)))
    if isinstance(first, torch.nn.Conv2d):
        return first.weight.new_zeros(2, first.in_channels, *_USUAL_IMAGE)
    if isinstance(first, torch.nn.Linear):
        return first.weight.new_zeros(2, first.in_features)
    raise LookupError(type(first))


def _kind_of(leaf: Any) -> object:
    if isinstance(leaf, Tensor):
        return leaf.dtype, leaf.device, leaf.ndim, leaf.is_contiguous(), leaf.is_inference()
    return type(leaf)


def _modes() -> Hashable:
    """Code is compiled for these, so without compiling again a change would end its use."""
    casts = torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")
    return torch.is_grad_enabled(), torch.get_num_threads(), casts


def _keep_cache() -> None:
    """Inductor's own place for its cache is a temporary folder, which a restart may lose."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir

    if cache_dir() != default_cache_dir():
        return
    folder = platformdirs.user_cache_path("mserve") / "inductor"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        logger.info("A new start may compile again (%s). Set XDG_CACHE_HOME.", error)
    else:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
