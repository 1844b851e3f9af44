"""Which models are served, under which names and versions."""

import asyncio
import difflib
from collections.abc import Iterator

from mserve.errors import Conflict, ModelNotFound, Unavailable, VersionNotFound
from mserve.models.model import Model
from mserve.models.waits import Waits


def version_key(name: str, version: str) -> str:
    """In `Registry.unopened`, for a version whose model has others. It is the version's path."""
    return f"{name}/{version}"


class Registry:
    def __init__(self, max_waiting: int) -> None:
        self.closing: str | None = None  # Why start-up will bring no more.
        self._room_to_wait = max_waiting
        self.defaults: dict[str, Model] = {}
        self.opened = asyncio.Event()  # Every name that start-up will bring is here.
        # Start-up models that could not even be opened: their source and the reason, by name.
        self.unopened: dict[str, tuple[str, str]] = {}
        self.refused: dict[str, str] = {}  # Why the last load by name failed.
        self.calls = Waits[Model]()  # Which model is waiting for an answer from which.
        self._versions: dict[str, dict[str, Model]] = {}
        self._outgoing: dict[str, Model] = {}  # The former default, until the new one is warm.
        self._places: dict[str, int] = {}

    def __iter__(self) -> Iterator[Model]:
        return (model for versions in self._versions.values() for model in versions.values())

    def __contains__(self, model: Model) -> bool:
        return self._versions.get(model.name, {}).get(model.version) is model

    def find(self, name: str, version: str | None = None) -> Model:
        if name not in self.defaults:
            raise self._absence(name)
        if version is None:
            return self.defaults[name]
        if model := self._versions[name].get(version):
            return model
        if (key := version_key(name, version)) in self.unopened:
            raise self._absence(key)
        raise VersionNotFound(f"Model version: {version} does not exist for model: {name}")

    def route(self, name: str, version: str | None = None) -> Model:
        """The version that should answer a request. Only warm ones take others' traffic."""
        model = self.find(name, version)
        if version is not None or len(versions := self._versions[name]) == 1:
            return model
        if not model.is_warm and (outgoing := self._outgoing.get(name)) and outgoing.is_warm:
            return outgoing
        # Steps of 37 visit all 100 places, and spread a share evenly rather than in one run.
        place = self._places[name] = (self._places.get(name, 0) + 37) % 100
        for canary in versions.values():
            if canary.traffic_share and canary is not model and canary.is_warm:
                place -= canary.traffic_share
                if place < 0:
                    return canary
        return model

    async def route_once_open(self, name: str, version: str | None = None) -> Model:
        """A request for a model that start-up is still unpacking waits for it."""
        try:
            return self.route(name, version)
        except (ModelNotFound, VersionNotFound):
            if self.opened.is_set():
                raise
        if not self._room_to_wait:
            raise Unavailable("The server is still opening its models, and its queue is full.")
        self._room_to_wait -= 1
        try:
            await self.opened.wait()
        finally:
            self._room_to_wait += 1
        if self.closing:
            raise Unavailable(self.closing)
        return self.route(name, version)

    def set_default(self, model: Model) -> None:
        if (former := self.defaults[model.name]) is not model and former.is_warm:
            self._outgoing[model.name] = former
        self.defaults[model.name] = model

    def versions(self, name: str) -> list[Model]:
        return list(self._versions[self.find(name).name].values())

    def require_free(self, name: str, version: str) -> None:
        if version in self._versions.get(name, {}):
            raise Conflict(f"Model version {version} is already registered for model {name}")

    def add(self, model: Model) -> None:
        self.require_free(model.name, model.version)
        self._versions.setdefault(model.name, {})[model.version] = model
        self.defaults.setdefault(model.name, model)
        self.unopened.pop(model.name, None)

    def remove(self, model: Model) -> None:
        versions = self._versions[model.name]
        del versions[model.version]
        self._places.pop(model.name, None)
        if self._outgoing.get(model.name) is model:
            del self._outgoing[model.name]
        if not versions:
            del self._versions[model.name], self.defaults[model.name]
        elif self.defaults[model.name] is model:
            self.defaults[model.name] = next(iter(versions.values()))

    def replace(self, old: Model, new: Model) -> None:
        """`new` has the name and version of `old`."""
        self._versions[old.name][old.version] = new
        self._outgoing.pop(old.name, None)
        if self.defaults[old.name] is old:
            self.defaults[old.name] = new

    def swap(self, name: str, models: list[Model]) -> list[Model]:
        """Makes these the only versions, and the first the default. Returns the former ones."""
        former = list(self._versions.get(name, {}).values())
        for model in former:
            self.remove(model)
        for model in models:
            self.add(model)
        self.unopened.pop(name, None)
        self.refused.pop(name, None)
        return former

    def _absence(self, name: str) -> ModelNotFound | Unavailable:
        if name in self.unopened:
            return Unavailable(f'Model "{name}" failed to load: {self.unopened[name][1]}')
        near = difflib.get_close_matches(name[:255], self.defaults, n=1, cutoff=0.75)
        return ModelNotFound(
            f"Model not found: {name}" + "".join(f". Did you mean {n}?" for n in near)
        )
