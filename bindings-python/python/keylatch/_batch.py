"""What `map` and `stream` share, apart from how they run things. The scheduler makes the decisions.

One thread or task coordinates, by calling `advance`. Ctrl-C may cut that short at any point, so the
clean-up relies only on `_waits` and `_running`: an item is in the first from when it asks, and in
the second while its worker may hold its keys.
"""

from __future__ import annotations

from collections import deque
from contextvars import ContextVar
from heapq import heapify, heappop, heappush
from types import GenericAlias

from ._errors import KeylatchError
from ._native import Guard, Request, Scheduler, Table, Wait, queue
from ._report import quoted
from ._runtimes import FOREVER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, Generic, TypeVar

    from ._runtimes import Asyncio, Gevent, Threads, Trio

    Item = TypeVar("Item")
    Result = TypeVar("Result")
else:
    # Importing `typing` takes milliseconds.
    Item = Result = None

    class Generic:
        __slots__ = ()
        __class_getitem__ = classmethod(GenericAlias)


class Outcome(Generic[Item, Result]):
    """How one item of a stream ended."""

    __module__ = "keylatch"
    __slots__ = ("error", "index", "item", "value")

    def __init__(
        self, item: Item, index: int, value: Result | None, error: BaseException | None
    ) -> None:
        self.item = item
        self.index = index
        """Its position in the input."""
        self.value = value
        """What the function returned; `None` if it failed."""
        self.error = error
        """What the function or the wait raised; `None` if neither did."""

    def __repr__(self) -> str:
        how = f"value={self.value!r}" if self.error is None else f"error={self.error!r}"
        return f"<Outcome {self.index}: {self.item!r}, {how}>"


def check_function(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}")


class Batch:
    """The items of one `map` or `stream`, from their adding until their outcomes are read."""

    def __init__(
        self,
        locks: Table,
        fn: Callable[[Any], Any],
        key: Callable[[Any], str | Iterable[str]],
        limit: int,
        concurrency: int,
        timeout: float | None,
        label: str | Callable[[Any], str | None] | None,
        within: Guard | None,
        keep_going: bool,
    ) -> None:
        check_function("fn", fn)
        check_function("key", key)
        if not isinstance(keep_going, bool):
            raise TypeError("return_exceptions must be True or False")
        self.scheduler = Scheduler(limit, concurrency, keep_going)
        # A bad option fails here, even if there is no item.
        locks.lock((), timeout=timeout, label=None if callable(label) else label, within=within)
        borrows = within is not None

        def request_for(item: Any) -> Request:
            keys = key(item)
            item_label = label(item) if callable(label) else label
            return locks.lock(
                keys,
                limit=limit,
                timeout=timeout,
                label=item_label,
                within=within,
                reentrant=borrows,
            )

        self._request_for = request_for
        self.locks = locks
        self.fn = fn
        self._keep_going = keep_going
        self.outcomes: deque[Outcome[Any, Any]] = deque()
        self.error: BaseException | None = None
        """What ended the batch early."""
        self.count = 0
        self._items: dict[int, tuple[Any, Request]] = {}
        self._waits: dict[int, Wait] = {}
        self._asked_at: dict[int, float] = {}
        """The items that are not granted yet."""
        self._alarms: list[tuple[float, int]] = []
        self._handed_out = 0
        self._running: set[int] = set()
        self._jobs: deque[Callable[[], None]] = deque()
        self._is_paused = False

    def bind(
        self,
        runtime: Asyncio | Trio | Gevent | Threads,
        waiter: str,
        task: int | None,
        spawn: Callable[[Turn, int], None],
    ) -> None:
        """Says who coordinates, and how an item is started. `waiter` is `map` or `stream`."""
        self._runtime = runtime
        self._waiter = waiter
        self._task = task
        self._spawn = spawn

    def add(self, item: Any) -> None:
        self._add(item, self._request_for(item))

    def _add(self, item: Any, request: Request) -> None:
        self._items[self.count] = item, request
        self.count += 1
        self.scheduler.add(request)

    def add_or_fail(self, item: Any) -> None:
        """In a stream, an item with a bad key fails by itself."""
        try:
            self.add(item)
        except Exception as error:
            self._add(item, self.locks.lock(()))
            self._finish(self.count - 1, None, error)

    @property
    def has_items(self) -> bool:
        return bool(self._items) and not self.scheduler.is_stopped

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    def wants_item(self) -> bool:
        return self.scheduler.wants_item(len(self.outcomes))

    def advance(self) -> float:
        """Does all that can be done now. Returns the most seconds until there is more to do."""
        self._is_paused = False
        while True:
            if self._jobs:
                job = self._jobs.popleft()
                job()
            elif self._seconds_to_alarm() == 0:
                _, due_index = heappop(self._alarms)
                self._poll(due_index)
            elif (index := self.scheduler.next_to_ask()) is not None:
                self._ask(index)
            else:
                break
        if self.scheduler.is_stopped:
            self.stop()
        return self._seconds_to_alarm()

    def _seconds_to_alarm(self) -> float:
        if not self._alarms:
            return FOREVER
        due, _ = self._alarms[0]
        return max(due - self._runtime.now(), 0)

    def pause(self) -> None:
        """Until the next `advance`, a grant passes on: nobody is there to start its item."""
        self._is_paused = True
        while self._jobs:
            job = self._jobs.popleft()
            job()

    def stop(self, error: BaseException | None = None) -> None:
        """Starts nothing more. A cancel or an interrupt outranks an item's failure."""
        self.scheduler.stop()
        if error is not None and (self.error is None or not isinstance(error, Exception)):
            self.error = error
        self._asked_at.clear()
        self._alarms.clear()
        while self._waits:
            self._waits.popitem()[1].abandon()

    def post(self, job: Callable[[], None], news: Wait | None = None) -> None:
        """Any thread may give the coordinator a job."""
        self._jobs.append(job)
        self._runtime.wake(news)

    def _ask(self, index: int) -> None:
        def wake(news: Wait) -> None:
            self.post(lambda: self._poll(index), news)
            if self._is_paused and index in self._asked_at and news.is_granted():
                news.abandon()

        _, request = self._items[index]
        try:
            self._waits[index] = queue(request, wake, self._waiter, self._task, None)
        except KeylatchError as error:
            return self._finish(index, None, error)
        self._asked_at[index] = self._runtime.now()
        self._poll(index)

    def _poll(self, index: int) -> None:
        if index not in self._asked_at:
            return
        wait = self._waits[index]
        now = self._runtime.now()
        try:
            seconds = wait.poll(now - self._asked_at[index])
        except KeylatchError as error:
            return self._finish(index, None, error)
        if seconds is not None:
            if wait.is_answered:
                self.scheduler.waiting(index)
            return self._set_alarm(now + seconds, index)
        del self._asked_at[index]
        if wait.is_over:
            del self._waits[index]
            self.scheduler.put_back(index)
        elif self.scheduler.granted(index):
            wait.hand_over()
            self._handed_out += 1
            item, _ = self._items[index]
            self._spawn(Turn(self, index, item, wait), self._handed_out)
        else:
            self._waits.pop(index).abandon()

    def _set_alarm(self, due: float, index: int) -> None:
        # An item that is granted leaves its alarm behind. Those are swept out now and then.
        if len(self._alarms) > 2 * len(self._asked_at) + 64:
            latest = {index: due for due, index in self._alarms if index in self._asked_at}
            self._alarms = [(due, index) for index, due in latest.items()]
            heapify(self._alarms)
        if due != FOREVER:
            heappush(self._alarms, (due, index))

    def ends_batch(self, error: BaseException | None) -> bool:
        if isinstance(error, Exception):
            return not self._keep_going
        return error is not None

    def turn_ended(self, index: int, outcome: tuple[Any, BaseException | None] | None) -> None:
        """`outcome` is the item's value and error, or `None` if it gave its grant back unused."""
        self._handed_out -= 1
        if outcome is not None:
            self._finish(index, *outcome)
        elif not self.scheduler.is_stopped:
            del self._waits[index]
            self.scheduler.put_back(index)

    def _finish(self, index: int, value: Any, error: BaseException | None) -> None:
        self._asked_at.pop(index, None)
        if (wait := self._waits.pop(index, None)) is not None:
            wait.abandon()
        item, request = self._items.pop(index)
        self.scheduler.finished(index, error is not None)
        self.outcomes.append(Outcome(item, index, value, error))
        if self.ends_batch(error):
            if self.error is None and isinstance(error, Exception):
                _add_note(error, index, item, request.keys)
            self.stop(error)


class Results:
    """The input and the output of a `map`."""

    def __init__(
        self, batch: Batch, items: Iterable[Any], progress: Callable[[int, int], object] | None
    ) -> None:
        if progress is not None:
            check_function("progress", progress)
        for item in list(items):
            batch.add(item)
        batch.scheduler.prioritise()
        self._batch = batch
        self._progress = progress
        self._done = 0
        self._values: list[Any] = [None] * batch.count

    def collect(self) -> None:
        while self._batch.outcomes:
            outcome = self._batch.outcomes.popleft()
            self._values[outcome.index] = outcome.value if outcome.error is None else outcome.error
            self._done += 1
            if self._progress is not None:
                self._progress(self._done, len(self._values))

    def all(self) -> list[Any]:
        if self._batch.error is not None:
            raise self._batch.error
        return self._values


def _add_note(error: Exception, index: int, item: object, keys: tuple[str, ...]) -> None:
    try:
        shown = repr(item)
        if len(shown) > 200:
            shown = shown[:200] + "..."
        note = f"keylatch: this was item {index}, {shown}, with the key {quoted(keys)}"
        error.__notes__ = [*getattr(error, "__notes__", ()), note]  # type: ignore[attr-defined]
    except Exception:
        # The item has no `repr`, or the error is frozen. The error itself matters more.
        pass


_current_guard: ContextVar[Guard] = ContextVar("keylatch_guard")


def current_guard() -> Guard:
    """The guard of the item that is running, in the body of a `map` or a `stream`."""
    try:
        return _current_guard.get()
    except LookupError:
        raise RuntimeError("current_guard() works only in the body of a map or a stream") from None


class Turn:
    """One item, on its worker. Whatever its block raises is the item's outcome."""

    def __init__(self, batch: Batch, index: int, item: Any, wait: Wait) -> None:
        self.batch = batch
        self.item = item
        self._index = index
        self._wait = wait
        self._guard: Guard | None = None
        self.value: Any = None

    def __enter__(self) -> Turn:
        self.batch._running.add(self._index)
        return self

    def begin(self, task: int | None) -> Guard | None:
        """Takes up the grant, unless it has been given back."""
        batch = self.batch
        if not batch.scheduler.is_stopped:
            try:
                self._guard = self._wait.adopt(task)
            except KeylatchError:
                return None
            # Each item runs in a context of its own.
            _current_guard.set(self._guard)
            batch.post(lambda: batch.scheduler.started(self._index))
        return self._guard

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        batch = self.batch
        has_run = self._guard is not None or error is not None
        # Before the release, so that nothing starts in between.
        if batch.ends_batch(error):
            batch.scheduler.stop()
        try:
            if self._guard is not None:
                self._guard._leave(error)
        except BaseException as failure:
            error = failure
        value = self.value if error is None else None
        outcome = (value, error) if has_run else None
        batch._jobs.append(lambda: batch.turn_ended(self._index, outcome))
        batch._running.discard(self._index)
        batch._runtime.wake()
        return not isinstance(error, GeneratorExit)
