"""A stage is a function whose signature declares everything that its result depends on.

A positional parameter's type names an earlier stage's record or a service. A keyword-only
parameter's name is a key in one of the stage's config `blocks`.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast, get_type_hints

from pydantic import JsonValue

from trec_rag.core.chat import Chat
from trec_rag.core.config.schema import Config
from trec_rag.core.protocols import Service
from trec_rag.core.records.documents import Record
from trec_rag.core.records.retrieval import Result
from trec_rag.core.storage import origins

# Returns the service that implements a Protocol.
ServiceLookup = Callable[[type], Service]


@dataclass(frozen=True)
class Stage:
    name: str
    function: Callable[..., Result]
    # Increase this when a code change gives different results for the same inputs.
    version: int | str
    blocks: tuple[str, ...] = ()
    # The stage mostly waits on I/O, so it and earlier stages may run ahead for queued topics.
    runs_ahead: bool = False
    # The most corpus searches and chat calls that one topic can need, by service.
    most_calls: Callable[[Config], Mapping[type, int]] = lambda _: {}

    @cached_property
    def output(self) -> type[Result]:
        return cast(type[Result], get_type_hints(self.function)["return"])

    @cached_property
    def parameters(self) -> list[type]:
        hints = get_type_hints(self.function)
        return [hints[name] for name in inspect.getfullargspec(self.function).args]

    @cached_property
    def reads(self) -> list[type[Record]]:
        return [kind for kind in self.parameters if Record in kind.__mro__]

    @cached_property
    def uses(self) -> list[type]:
        return [kind for kind in self.parameters if kind not in self.reads]

    @property
    def chats(self) -> bool:
        return any(Chat in kind.__mro__ for kind in self.uses)

    def settings(self, config: Config, services: ServiceLookup) -> dict[str, JsonValue]:
        """The config values and service identities that the result depends on, by config key."""
        values = config.model_dump(mode="json")
        settings = {f"{block}.{key}": values[block][key] for block, key in self._keys(config)}
        for kind in self.uses:
            settings |= services(kind).identity
        return settings

    def call(
        self, records: Mapping[Any, Record], config: Config, services: ServiceLookup
    ) -> Result:
        arguments = [records[k] if k in self.reads else services(k) for k in self.parameters]
        options = {key: getattr(getattr(config, block), key) for block, key in self._keys(config)}
        if not self.chats:
            return self.function(*arguments, **options)
        with origins.made_from(origins.files_quoted_in(arguments)):
            return self.function(*arguments, **options)

    def _keys(self, config: Config) -> list[tuple[str, str]]:
        return [
            (next(block for block in self.blocks if hasattr(getattr(config, block), key)), key)
            for key in inspect.getfullargspec(self.function).kwonlyargs
        ]
