"""What `Locks.snapshot` returns. Plain classes, because importing `dataclasses` is slow."""

from __future__ import annotations


class Claim:
    """A holder or a waiter."""

    __module__ = "keylatch"
    __slots__ = ("age", "call_site", "host", "label", "limit", "owner", "pid")

    def __init__(
        self,
        label: str | None,
        limit: int | None,
        owner: str | None,
        age: float,
        pid: int | None,
        host: str | None = None,
        call_site: str | None = None,
    ) -> None:
        self.label = label
        self.limit = limit
        """The most holders that it accepts; `None` if it is shared."""
        self.owner = owner
        """The thread or task that has to run for it to end, in words; `None` if anyone may."""
        self.age = age
        """The seconds for which it has held, or waited."""
        self.pid = pid
        """Its process, if it is a claim in a lock directory or a store."""
        self.host = host
        """Its machine, if it is a claim in a store."""
        self.call_site = call_site
        """The file and line that made the request, if call sites are on."""

    def __str__(self) -> str:
        names = []
        if self.label is not None:
            names.append(repr(self.label))
        if self.owner:
            names.append(self.owner)
        mode = {1: "", None: " (shared)"}.get(self.limit, f" (limit {self.limit})")
        site = "" if self.call_site is None else f" at {repr(self.call_site)[1:-1]}"
        return f"{' in '.join(names) or 'an unlabelled guard'}{site}{mode} for {self.age:.3f} s"

    def __repr__(self) -> str:
        return f"<Claim {self}>"


class KeyInfo:
    """A key with its holders, in the order they were granted, and its queue."""

    __module__ = "keylatch"
    __slots__ = ("holders", "key", "waiters")

    def __init__(self, key: str, holders: list[Claim], waiters: list[Claim]) -> None:
        self.key = key
        self.holders = holders
        self.waiters = waiters

    def __str__(self) -> str:
        return "\n  ".join(self._parts())

    def __repr__(self) -> str:
        return f"<KeyInfo {', '.join(self._parts())}>"

    def _parts(self) -> list[str]:
        return [
            repr(self.key),
            *(f"held by {holder}" for holder in self.holders),
            *(f"awaited by {waiter}" for waiter in self.waiters),
        ]


class Snapshot(list[KeyInfo]):
    """A list of the live keys that prints as a report."""

    __module__ = "keylatch"

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "no key is held"

    def to_json(self) -> list[dict[str, object]]:
        """The snapshot as plain lists and dicts."""

        def plain(claims: list[Claim]) -> list[dict[str, object]]:
            return [{name: getattr(claim, name) for name in Claim.__slots__} for claim in claims]

        return [
            {"key": e.key, "holders": plain(e.holders), "waiters": plain(e.waiters)} for e in self
        ]


def in_one_line(snapshot: Snapshot) -> str:
    return "; ".join(", ".join(entry._parts()) for entry in snapshot)
