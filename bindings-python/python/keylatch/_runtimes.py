"""How to sleep, be woken, start work and be cancelled: on asyncio, trio, gevent and threads.

Each object is for one sleeper. Any thread may wake it, and a wake that comes first is not lost.
"""

from __future__ import annotations

import sys
from _queue import Empty, SimpleQueue
from _thread import get_ident, start_new_thread
from contextvars import Context, copy_context
from time import monotonic
from types import coroutine

from ._owners import current_task, gevent_hub, number_of, task_of
from ._shared_timer import SHARED_SECONDS, SharedTimer, join_shared_timer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Generator
    from typing import Any
    from weakref import ref

    from ._native import Wait

    Job = Callable[[], None]

FOREVER = float("inf")


class Asyncio:
    """A sleeper in an asyncio task."""

    def __init__(self, task: Any) -> None:
        self._loop = task.get_loop()
        self._thread = get_ident()
        self._future: Any = None
        self._is_woken = False
        self._has_slept = False
        self._shared_timer: ref[SharedTimer] | None = None
        self.now: Callable[[], float] = self._loop.time

    def wake(self, news: Wait | None = None) -> None:
        """If the loop closes before the sleeper runs, `news` is dropped and its grant passes on."""
        loop = self._loop
        try:
            # With no task running this may be a signal handler, and the loop may be asleep.
            if get_ident() == self._thread and sys.modules["asyncio"].current_task(loop):
                # The sleeper then runs on the loop's next turn, as with `asyncio.Lock`.
                self.resume(news)
            else:
                loop.call_soon_threadsafe(self.resume, news)
        except RuntimeError:
            if not loop.is_closed():
                raise
        if news is not None and loop.is_closed():
            news.abandon()

    def resume(self, news: Wait | None = None) -> None:
        self._is_woken = True
        if self._future is not None and not self._future.done():
            self._future.set_result(None)
        if news is None:
            return
        timer = self._shared_timer() if self._shared_timer else None
        if timer is not None and self in timer.sleepers:
            timer.sleepers[self].append(news)
        else:
            self._loop.call_soon(news.mark_delivered)

    @coroutine
    def sleep(self, seconds: float) -> Generator[Any, None, None]:
        """It may end early, unless it is to sleep for ever."""
        timer = None
        if SHARED_SECONDS < seconds < FOREVER and not self._has_slept:
            self._shared_timer = join_shared_timer(self._loop, self)
        elif seconds < FOREVER:
            timer = self._loop.call_later(seconds, self.resume)
        self._has_slept = True
        try:
            while not self._is_woken:
                # A new one each time, because a wrapper may resume this before the last is done.
                self._future = self._loop.create_future()
                yield next(self._future.__await__())
        finally:
            self._future = None
            self._is_woken = False
            if timer is not None:
                timer.cancel()
            self._leave_shared_timer()

    def _leave_shared_timer(self) -> None:
        timer = self._shared_timer() if self._shared_timer else None
        self._shared_timer = None
        if timer is not None:
            for news in timer.sleepers.pop(self, ()):
                news.mark_delivered()

    async def sleep_shielded(self, seconds: float) -> None:
        # anyio cancels a task on each turn of the loop, unless it is shielded in anyio's way.
        if "anyio._backends._asyncio" not in sys.modules:
            return await self.sleep(seconds)
        with sys.modules["anyio"].CancelScope(shield=True):
            await self.sleep(seconds)

    def spawn(self, work: Callable[[], Awaitable[None]], never_ran: Job) -> Job:
        """Returns a function that cancels it."""
        task = self._loop.create_task(work())
        _asyncio_tasks.add(task)
        task.add_done_callback(_asyncio_tasks.discard)
        task.add_done_callback(lambda task: never_ran() if task.cancelled() else None)
        return task.cancel  # type: ignore[no-any-return]

    def watch_for_loss(self) -> tuple[Job, Callable[[BaseException | None], bool]]:
        """Returns a function that cancels the running block, and one to call at its end."""
        task = task_of("asyncio")
        is_running = True
        has_cancelled = False

        def cancel() -> None:
            nonlocal has_cancelled
            if is_running and not has_cancelled:
                has_cancelled = task.cancel()

        def on_loss() -> None:
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(cancel)

        def stop(_error: BaseException | None) -> bool:
            nonlocal is_running
            is_running = False
            return has_cancelled and (not hasattr(task, "uncancel") or task.uncancel() == 0)

        return on_loss, stop


# A loop keeps only weak references to its tasks.
_asyncio_tasks: set[object] = set()


class Trio:
    """A sleeper in a trio task."""

    def __init__(self) -> None:
        self._trio = sys.modules["trio"]
        self._token = self._trio.lowlevel.current_trio_token()
        self._woken = self._trio.Event()
        self.now: Callable[[], float] = self._trio.current_time

    def wake(self, news: Wait | None = None) -> None:
        if self._call_soon(lambda: self._woken.set()) and news is not None:
            news.mark_delivered()

    def _call_soon(self, job: Job) -> bool:
        try:
            self._token.run_sync_soon(job)
        except self._trio.RunFinishedError:
            return False
        return True

    async def sleep(self, seconds: float) -> None:
        with self._trio.move_on_after(seconds):
            await self._woken.wait()
        self._woken = self._trio.Event()
        await self._trio.lowlevel.checkpoint_if_cancelled()

    async def sleep_shielded(self, seconds: float) -> None:
        with self._trio.CancelScope(shield=True):
            await self.sleep(seconds)

    def spawn(self, work: Callable[[], Awaitable[None]], never_ran: Job) -> Job:
        # A nursery cannot stay open while a generator yields.
        scope = self._trio.CancelScope()

        async def run() -> None:
            with scope:
                await work()

        self._trio.lowlevel.spawn_system_task(run, name="keylatch", context=copy_context())
        return scope.cancel  # type: ignore[no-any-return]

    def watch_for_loss(self) -> tuple[Callable[[], object], Callable[[BaseException | None], bool]]:
        scope = self._trio.CancelScope().__enter__()

        def stop(error: BaseException | None) -> bool:
            return bool(scope.__exit__(error and type(error), error, error and error.__traceback__))

        return lambda: self._call_soon(scope.cancel), stop


def async_runtime() -> tuple[Asyncio | Trio, int]:
    """A new sleeper for the running task, and that task's number."""
    # Trio can run as a guest on an asyncio loop, so the loop alone does not tell.
    if (task := task_of("asyncio")) is not None:
        return Asyncio(task), number_of(task)
    if (task := task_of("trio.lowlevel")) is not None:
        return Trio(), number_of(task)
    raise RuntimeError("keylatch can be awaited only in an asyncio or trio task")


class Gevent:
    """A sleeper in a greenlet. It runs a batch's items on greenlets too."""

    now = staticmethod(monotonic)

    def __init__(self) -> None:
        self._loop = gevent_hub().loop
        self._woken = sys.modules["gevent.event"].Event()

    @staticmethod
    def is_running() -> bool:
        """Whether the caller can yield to a hub."""
        hub = gevent_hub()
        if hub is None or current_task():
            return False
        return hub is not sys.modules["greenlet"].getcurrent()

    @staticmethod
    def is_wanted() -> bool:
        """Whether a batch should run on greenlets. Once threads are patched, it has no choice."""
        monkey = sys.modules.get("gevent.monkey")
        if monkey is not None and monkey.is_module_patched("threading"):
            sys.modules["gevent"].get_hub()
            return Gevent.is_running()
        return False

    def wake(self, news: Wait | None = None) -> None:
        self._loop.run_callback_threadsafe(self._woken.set)
        if news is not None:
            news.mark_delivered()

    def sleep(self, seconds: float) -> None:
        # With no timer, a hub that has nothing else to do would take the wait for endless.
        self._woken.wait(min(seconds, 3600))
        self._woken.clear()

    def spawn(self, work: Job, _running: int) -> None:
        sys.modules["gevent"].spawn(copy_context().run, work)

    def close(self) -> None:
        pass


class Threads:
    """A sleeper on a thread, with a pool of threads for a batch's items.

    Every step is one call into C, so Ctrl-C cannot leave a lock held or a worker stranded.
    """

    now = staticmethod(monotonic)

    def __init__(self) -> None:
        self._wakes: SimpleQueue[None] = SimpleQueue()
        self._jobs: SimpleQueue[tuple[Context, Job] | None] = SimpleQueue()
        self._workers = 0

    def wake(self, news: Wait | None = None) -> None:
        self._wakes.put(None)
        if news is not None:
            news.mark_delivered()

    def sleep(self, seconds: float) -> None:
        try:
            # Windows does not interrupt an endless wait for Ctrl-C.
            self._wakes.get(timeout=min(seconds, 1.0))
            while True:
                self._wakes.get_nowait()
        except Empty:
            pass

    def spawn(self, work: Job, running: int) -> None:
        """Gives a worker the job. `running` is the number of jobs under way, with this one."""
        if self._workers < running:
            self._start_worker()
            self._workers += 1
        self._jobs.put((copy_context(), work))

    def close(self) -> None:
        self._jobs.put(None)

    def _start_worker(self) -> None:
        threading = sys.modules.get("threading")
        if not hasattr(threading, "Thread") or threading is None:
            start_new_thread(self._work, ())
            return
        thread = threading.Thread(target=self._work, name=f"keylatch-map_{self._workers}")

        def start() -> None:
            try:
                thread.start()
            except RuntimeError:
                self._work()

        # `Thread.start` waits on a condition, which Ctrl-C can leave locked.
        start_new_thread(start, ())

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            context, work = job
            context.run(work)
            # An idle worker must not keep its last item alive.
            del job, context, work
        self._jobs.put(None)
