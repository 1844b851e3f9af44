"""What to do about each kind of failure that handlers are known to meet."""

import importlib.util
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from traceback import FrameSummary
from types import ModuleType

from mserve_handlers.errors import CALLED_WITHOUT_DATA, HandlerError
from mserve_handlers.handler_spec import files_in, module_file, nearest
from mserve_handlers.packages import describe_installed, install_command, pip_name

_OURS = {"mserve", "mserve_archiver", "mserve_handlers", "ts"}

# Libraries written in C++ or Rust name a missing file only in their message.
_MISSING_FILE = re.compile(
    r"provided filename (.+) does not exist"
    r"|No such file or directory: ['\"]?([^'\"\n]+)"
    r"|Load model (?!from )(.+) failed\. File doesn't exist"
)

# By a phrase of torch's message.
_WEIGHTS = {
    "Weights only load failed": (
        "The file holds Python objects, which torch.load has refused by default since torch 2.6. "
        "Save a state dict instead or, if you trust the file, pass weights_only=False."
    ),
    "with ``weights_only=True``": (
        "torch.load cannot read this format with weights_only=True, its default since torch 2.6. "
        "Use torch.jit.load for TorchScript or, if you trust the file, pass weights_only=False."
    ),
    "deserialize object on a CUDA device": (
        "The weights were saved on a GPU that this worker lacks. Pass map_location to torch.load."
    ),
    "in loading state_dict": (
        "The weights do not fit the model's class. Check that both come from the same version, "
        "and that the file is a bare state dict and not a training checkpoint."
    ),
    "failed locating file constants.pkl": (
        "The file is a state dict and not TorchScript. Package its class with --model-file."
    ),
    "failed finding central directory": (
        "The weights file is cut off or is not torch's. Copy it again, then package it again."
    ),
}

# What transformers 5 no longer has, and what does its work now.
_REMOVED = {
    "encode_plus": "call the tokenizer itself",
    "batch_encode_plus": "call the tokenizer itself",
    "pad_to_max_length": 'pass padding="max_length" and truncation=True',
    "parallelize": 'load the model with device_map="auto"',
    "torchscript": "pass return_dict=False",
    "to_bettertransformer": "leave it out, as fast attention is built in",
    "BetterTransformer": "leave it out, as fast attention is built in",
}
_UNKNOWN_KEYWORD = re.compile(r"unexpected keyword argument '(\w+)'")
_USE_THE_BUILT_IN = (
    "If this is TorchServe's Hugging Face example, mserve has a handler that gives its replies "
    "from the same archive: set `handlerName: huggingface_example` in model-config.yaml or the "
    "models block of config.properties, or register it with handler=huggingface_example."
)


@dataclass(frozen=True)
class Failure:
    error: BaseException
    # Outermost first, without the import system's own.
    frames: list[FrameSummary]
    model_dir: Path

    def is_own(self, file: str) -> bool:
        # Code from exec() has a name such as <string>, which would resolve to the working folder.
        if file.startswith("<") or "site-packages" in Path(file).parts[len(self.model_dir.parts) :]:
            return False
        return Path(file).resolve().is_relative_to(self.model_dir)

    @property
    def is_in_repository(self) -> bool:
        """A Triton model is never packaged, so the archiver's flags would be no help."""
        return (self.model_dir / "config.pbtxt").exists() or any(
            self.model_dir.glob("[0-9]*/model.py")
        )

    @property
    def module(self) -> str:
        """The module that was looked for, or in which a name was. Empty for other errors."""
        error = self.error
        if isinstance(error, ImportError):
            return error.name or ""
        if isinstance(error, AttributeError) and error.name:
            owner = error.obj
            return owner.__name__ if isinstance(owner, ModuleType) else type(owner).__module__
        return ""

    @property
    def during_import(self) -> bool:
        modules = sum(frame.name == "<module>" for frame in self.frames)
        return isinstance(self.error, ImportError) or modules > 1 or bool(self.broken_library)

    @property
    def broken_library(self) -> str | None:
        """The installed package that was being imported when the error came."""
        running = [frame.filename for frame in self.frames if frame.name == "<module>"]
        if not running or self.is_own(running[-1]):
            return None
        file = Path(running[-1])
        roots = [root for root in sys.path if root and file.is_relative_to(root)]
        if not roots:
            return None
        top = file.relative_to(max(roots, key=len)).parts[0].removesuffix(".py")
        return None if top in _OURS else top

    @property
    def missing_file(self) -> str | None:
        if isinstance(self.error, FileNotFoundError) and self.error.filename:
            return str(self.error.filename)
        match = _MISSING_FILE.search(str(self.error)[:2000])
        return match[match.lastindex or 0] if match else None

    @property
    def is_about_weights(self) -> bool:
        return any(phrase in str(self.error) for phrase in _WEIGHTS)


def remedy_for(failure: Failure) -> str:
    """Empty when nothing better than the error's own message is known."""
    if isinstance(failure.error, HandlerError):
        return ""
    imports = (_shadowed, _removed, _missing_module, _broken, _import, _mismatch)
    rules = (*imports, _file, _weights, _resources, _no_data)
    return next(filter(None, (rule(failure) for rule in rules)), "")


def _shadowed(failure: Failure) -> str | None:
    top = failure.module.partition(".")[0]
    own = module_file(failure.model_dir, top)
    if own and (top in sys.stdlib_module_names or failure.broken_library):
        name = own.relative_to(failure.model_dir)
        return f"The archive's {name} has the name of another module that is in use. Rename it."
    return None


def _removed(failure: Failure) -> str | None:
    error, top = failure.error, failure.module.partition(".")[0]
    statements = [frame.line or "" for frame in failure.frames if failure.is_own(frame.filename)]
    name = None
    if isinstance(error, AttributeError) and top == "transformers":
        name = error.name
    elif isinstance(error, TypeError) and (keyword := _UNKNOWN_KEYWORD.search(str(error))):
        folders = {part for frame in failure.frames for part in Path(frame.filename).parts}
        name = keyword[1] if "transformers" in folders else None
    elif statements and "optimum.bettertransformer" in statements[-1]:
        name = "BetterTransformer"
    if name not in _REMOVED:
        return None
    return (
        f"{describe_installed('transformers')} has removed {name}. {_USE_THE_BUILT_IN} "
        f"In a handler of your own, {_REMOVED[name]}."
    )


def _missing_module(failure: Failure) -> str | None:
    error = failure.error
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return None
    module = error.name
    top = module.partition(".")[0]
    if top == "ts":
        return f"mserve does not provide {module}. Copy what the handler needs into the archive."
    files = files_in(failure.model_dir)
    if module != top and (
        module_file(failure.model_dir, top) or (failure.model_dir / top).is_dir()
    ):
        return _not_in_archive(f"{module.replace('.', '/')}.py", failure)
    if module != top and (top in sys.modules or importlib.util.find_spec(top)):
        return _broken(failure) or _other_version(top, module)
    if top in sys.stdlib_module_names:
        return f"This Python was built without {top}. Use a complete build."
    if library := failure.broken_library:
        return (
            f"{describe_installed(library)} needs {top}, which is not installed. "
            f"Run `{install_command(top)}`."
        )
    if elsewhere := [file for file in files if file.endswith(f"/{top}.py")]:
        dotted = elsewhere[0].removesuffix(".py").replace("/", ".")
        return f"The archive has {elsewhere[0]}. Import it as {dotted}, or package it at the root."
    statement = (failure.frames[-1].line or "") if failure.frames else ""
    for child in re.findall(rf"\b{re.escape(top)}(?:\.| import )(\w+)", statement):
        if f"{child}.py" in files:
            return (
                f"{child}.py is at the archive's root, without its folder {top}/. "
                "Package it with --keep-folders."
            )
    advice = f"Run `{install_command(top)}`"
    if not failure.frames or not failure.is_own(failure.frames[-1].filename):
        return f"{advice}."
    if failure.is_in_repository:
        return f"{advice}. If {top} is your own code, put it beside model.py."
    return (
        f"{advice}, or list {pip_name(top)} in the model's --requirements-file. "
        f"If {top} is your own code, package it with --extra-files."
    )


def _broken(failure: Failure) -> str | None:
    library = failure.broken_library
    if library is None:
        return None
    lacking = (failure.module or library).partition(".")[0]
    if lacking not in (library, "builtins"):
        return (
            f"{describe_installed(library)} does not work with {describe_installed(lacking)}. "
            f"Install versions that match; `pip check` lists known conflicts."
        )
    return (
        f"{describe_installed(library)} is installed but fails to import. Run `pip install "
        f"--force-reinstall {pip_name(library)}`, or install a version that fits here."
    )


def _import(failure: Failure) -> str | None:
    if not isinstance(failure.error, ImportError):
        return None
    if "relative import" in str(failure.error):
        return "Files at the archive's root are in no package. Import them without the leading dot."
    if "partially initialized module" in str(failure.error):
        return "These files import each other. Move one of the imports into a function."
    return None


def _mismatch(failure: Failure) -> str | None:
    module = failure.module
    top = module.partition(".")[0]
    if not module or top == "builtins" or top in _OURS or top.startswith("_"):
        return None
    if module_file(failure.model_dir, top) or (failure.model_dir / top).is_dir():
        return None
    if isinstance(failure.error, AttributeError):
        # On an instance it is more often a slip, or a wrong type of input.
        if not isinstance(failure.error.obj, ModuleType) and top != "transformers":
            return None
        return _other_version(top, str(failure.error.name))
    absent = re.match(r"cannot import name '(\w+)'", str(failure.error))
    return _other_version(top, absent[1]) if absent else None


def _other_version(top: str, absent: str) -> str:
    return (
        f"{describe_installed(top)} does not have {absent}. If the handler was written for another "
        "version, update the handler or pin that version in the model's --requirements-file."
    )


def _file(failure: Failure) -> str | None:
    if not (missing := failure.missing_file):
        return None
    if not failure.model_dir.is_dir():
        return (
            "The model's folder was deleted while it was being served. Register the model again, "
            "and set TMPDIR to a folder that nothing cleans."
        )
    path = (failure.model_dir / missing).resolve()
    if path.is_relative_to(failure.model_dir):
        return _not_in_archive(path.relative_to(failure.model_dir).as_posix(), failure)
    similar = nearest(missing, files_in(failure.model_dir))
    return (
        f"{missing} lies outside the archive, and is not on this machine. "
        + (f"The archive has {', '.join(similar)}: open" if similar else "Package it, and open")
        + " it from context.system_properties['model_dir']."
    )


def _not_in_archive(name: str, failure: Failure) -> str:
    files = files_in(failure.model_dir)
    if failure.is_in_repository:
        listed = ", ".join(nearest(name, files) or files[:10])
        return f"{name} is not in the model's folder, which has: {listed}. Copy it there."
    advice = "--extra-files and --keep-folders" if "/" in name else "--extra-files"
    if similar := nearest(name, files):
        return (
            f"{name} is not in the archive. The nearest names are: {', '.join(similar)}. "
            f"Correct the name, or package the file with {advice}."
        )
    listed = ", ".join(files[:10]) + (", ..." if len(files) > 10 else "")
    return f"{name} is not in the archive, which has: {listed}. Package it with {advice}."


def _weights(failure: Failure) -> str | None:
    return next((fix for phrase, fix in _WEIGHTS.items() if phrase in str(failure.error)), None)


def _no_data(failure: Failure) -> str | None:
    if CALLED_WITHOUT_DATA in getattr(failure.error, "__notes__", ()):
        return f"{CALLED_WITHOUT_DATA} Return early `if data is None`."
    return None


def _resources(failure: Failure) -> str | None:
    error = failure.error
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return "Memory ran out. Use fewer workers, a smaller batch or a smaller model."
    if isinstance(error, SystemExit):
        return (
            "The handler's code asked to exit. Put script code, such as argument parsing, "
            'under `if __name__ == "__main__":`.'
        )
    return None
