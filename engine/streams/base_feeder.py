"""What a `map`'s feeder does, whether its jobs go to an engine or to a server."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Iterable

from clspool.engine.streams.items import Item
from clspool.engine.streams.result_queue import ResultQueue

SLICE_SECONDS = 0.001  # the longest that reading items may keep other tasks, or the items already read, waiting


class BaseFeeder(ABC):
    """Reads a `map`'s items into its stream, no further ahead than the credit allows."""

    _stream: ResultQueue

    async def feed(self, items: Iterable[Item] | AsyncIterable[Item]) -> None:
        """An exception from the items reaches the reader after the results of the items before it."""
        error = None
        try:
            await self._feed(items)
        except Exception as raised:
            error = raised
        await self.finish_loading()
        self._stream.stop_sending(error)
        del error

    async def finish_loading(self) -> None:
        while self._is_loading and self._stream.reading:
            await self._stream.feeders.park()

    @abstractmethod
    def offer(self, items: list[Item]) -> int:
        """In place of `feed`, for items read elsewhere. Returns the room that is left for jobs like the last one."""

    @abstractmethod
    async def _feed(self, items: Iterable[Item] | AsyncIterable[Item]) -> None: ...

    @property
    @abstractmethod
    def _is_loading(self) -> bool: ...
