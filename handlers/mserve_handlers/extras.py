"""Libraries that come only with one of mserve's extras."""

from importlib.util import find_spec


def require(module: str, extra: str) -> None:
    """Name the extra if `module` is absent. One that is there but broken raises its own error."""
    if find_spec(module) is None:
        raise ImportError(
            f"This handler needs {module}, which is not installed. "
            f"Run: pip install 'mserve[{extra}]'",
            name=module,
        )
