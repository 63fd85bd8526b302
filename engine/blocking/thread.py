"""An engine in a trio run of its own, which any thread can call."""

import atexit
import contextlib
import logging
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

import trio

from clspool.engine.dispatch.dispatcher import ABANDONED, CLOSED, FORKED
from clspool.engine.nurseries import open_plain_nursery
from clspool.errors import DeviceError, Error

E = TypeVar("E")
T = TypeVar("T")

_log = logging.getLogger("clspool")


class _Call(Future[T]):
    """Stays pending until it ends, since a future that is marked as running refuses to be cancelled."""

    def __init__(self, thread: "EngineThread[Any]") -> None:
        super().__init__()
        self.scope = trio.CancelScope()
        self._thread = thread

    def cancel(self) -> bool:
        if cancelled := super().cancel():
            self._thread.soon(self.scope.cancel)
        return cancelled

    def end(self, value: Any, error: BaseException | None) -> None:
        if not self.set_running_or_notify_cancel():
            return
        try:
            if error is None:
                self.set_result(value)
            else:
                self.set_exception(error)
        except BaseException:  # `Future` lets a callback's SystemExit through, which would close the engine
            _log.exception("a future's callback raised")


class EngineThread(Generic[E]):
    """`engine` is what `opener` gives: an `Engine`, or a cluster's stand-in for one."""

    engine: E

    def __init__(self, opener: AbstractAsyncContextManager[E]) -> None:
        self._pid = os.getpid()
        self._token: trio.lowlevel.TrioToken | None = None
        self._accepting = False
        self._finishing = trio.Event()
        self._abandoned = False
        self._scope = trio.CancelScope()
        self._opened: Future[None] = Future()
        self._failure: BaseException | None = None
        # Not `Thread.join`, which takes a thread for ended once Ctrl-C has interrupted it.
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._main, args=(opener,), name="clspool-engine", daemon=True)
        self._thread.start()
        atexit.register(self._at_exit)
        try:
            self._opened.result()
        except BaseException:
            self.abandon()
            atexit.unregister(self._at_exit)
            raise

    def call(self, function: Callable[[], Awaitable[T]], *, finish: bool) -> Future[T]:
        """Run `function` as a task. A normal close waits for it if `finish`, and otherwise cancels it."""
        self.check_open()
        call = _Call[T](self)
        if not self.soon(self._start, call, function, finish):
            raise Error(CLOSED)
        return call

    def soon(self, function: Callable[..., object], *arguments: object) -> bool:
        """Never blocks, so finalizers may use it. False if the thread has not begun or has ended."""
        if self._token is not None and os.getpid() == self._pid:
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(function, *arguments)
                return True
        return False

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise DeviceError(FORKED)

    def check_open(self) -> None:
        self.check_process()
        if not self._accepting:
            raise Error(CLOSED) from self._failure

    def check_may_wait(self) -> None:
        if threading.current_thread() is self._thread:
            raise Error("a future's callback runs on the engine's thread and cannot wait for it; use submit")

    def abandon(self) -> None:
        """Cancel everything, without waiting."""
        self._abandoned = True
        self.soon(self._scope.cancel)

    def close(self, *, finish: bool) -> None:
        if os.getpid() != self._pid or self._ended.is_set():
            return
        self.check_may_wait()
        try:
            if finish:
                self.soon(self._finishing.set)
                self._ended.wait()
        finally:
            self.abandon()
            self._ended.wait()
        if finish and self._failure is not None:
            raise self._failure

    def _at_exit(self) -> None:
        self.close(finish=False)

    def _main(self, opener: AbstractAsyncContextManager[E]) -> None:
        try:
            trio.run(self._serve, opener)
        except BaseException as error:
            self._failure = error
            if not self._opened.done():
                self._opened.set_exception(error)
        finally:
            atexit.unregister(self._at_exit)
            self._ended.set()

    async def _serve(self, opener: AbstractAsyncContextManager[E]) -> None:
        self._token = trio.lowlevel.current_trio_token()
        if self._abandoned:
            return
        with self._scope:
            async with opener as self.engine, open_plain_nursery() as self._others:
                async with open_plain_nursery() as self._jobs:
                    self._accepting = True
                    self._opened.set_result(None)
                    try:
                        await self._finishing.wait()
                    finally:
                        self._accepting = False
                self._others.cancel_scope.cancel()

    def _start(self, call: _Call[T], function: Callable[[], Awaitable[T]], finish: bool) -> None:
        if self._accepting:
            (self._jobs if finish else self._others).start_soon(self._run, call, function, name="call")
        else:
            call.end(None, Error(CLOSED))

    async def _run(self, call: _Call[T], function: Callable[[], Awaitable[T]]) -> None:
        try:
            with call.scope:
                value = await function()
        except trio.Cancelled:
            call.end(None, Error(ABANDONED))
            raise
        except BaseException as error:  # even a pipeline's SystemExit belongs to its caller alone
            call.end(None, error)
        else:
            call.end(None if call.scope.cancelled_caught else value, None)
