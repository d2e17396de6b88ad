"""Checks observations against their space, and turns them into a state's number or a vector."""

from __future__ import annotations

import math
import reprlib
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy
from gymnasium import spaces

STATE = struct.Struct("=f")


class Fault(Exception):
    """The environment has broken Gymnasium's interface. The text names the part, its value and what was expected."""


def shown(value: Any) -> str:
    """A value on one short line."""
    short = reprlib.Repr()
    short.maxother = short.maxstring = 80
    return " ".join(short.repr(value).split())


def one_number(value: Any) -> float | None:
    """The value of a number, or of an array that holds just one."""
    try:
        item = numpy.asarray(value).item()
        return None if isinstance(item, (str, bytes)) else float(item)
    except (TypeError, ValueError, OverflowError):
        return None


class Part:
    """An observation, or a part of one. This base serves the rarer spaces, which Gymnasium flattens."""

    def __init__(self, space: Any, path: tuple[Any, ...]) -> None:
        self.space, self.path = space, path
        self.name = "observation" + "".join(f"[{key!r}]" for key in path)
        # The number of its values, if they can be counted.
        self.states: int | None = None

    def fault(self, value: Any, expected: str = "") -> Fault:
        return Fault(f"the {self.name} is {shown(value)}, which is not in {self.space}{expected and ': '}{expected}")

    def leaves(self) -> Iterator[Part]:
        yield self

    def is_supported(self) -> bool:
        try:
            return bool(self.space.is_np_flattenable and spaces.flatdim(self.space) >= 0)
        except NotImplementedError:
            return False

    def digits(self) -> Iterator[tuple[tuple[Any, ...], int, int]]:
        """For each digit of a state's number: where it is in an observation, its first value and its count."""
        raise NotImplementedError

    def number(self, value: Any) -> int:
        raise NotImplementedError

    def vector(self, value: Any) -> bytes:
        if not self.space.contains(value):
            raise self.fault(value)
        return numpy.asarray(spaces.flatten(self.space, value), numpy.float32).tobytes()

    def array(self, value: Any, size: int, dtype: type) -> Any:
        try:
            array: Any = numpy.asarray(value, dtype)
        except (TypeError, ValueError, OverflowError):
            raise self.fault(value, f"expected an array of {size} numbers") from None
        if value is None:
            raise self.fault(value, f"expected an array of {size} numbers")
        if array.size != size:
            raise self.fault(value, f"it has {array.size} numbers, and its space has {size}")
        return array


def one_hot(place: int, count: int) -> bytes:
    return bytes(STATE.size * place) + STATE.pack(1) + bytes(STATE.size * (count - place - 1))


class Box(Part):
    """Its bounds are not enforced, because many environments state them loosely and a network needs none."""

    def __init__(self, space: Any, path: tuple[Any, ...]) -> None:
        super().__init__(space, path)
        self.size = math.prod(space.shape)

    def vector(self, value: Any) -> bytes:
        return bytes(self.array(value, self.size, numpy.float32).tobytes())


class Discrete(Part):
    def __init__(self, space: Any, path: tuple[Any, ...]) -> None:
        super().__init__(space, path)
        self.first, self.count = int(space.start), int(space.n)
        self.states = self.count

    def digits(self) -> Iterator[tuple[tuple[Any, ...], int, int]]:
        yield self.path, self.first, self.count

    def number(self, value: Any) -> int:
        whole = value if isinstance(value, (int, numpy.integer)) else one_number(value)
        if whole is None or not self.first <= whole < self.first + self.count or whole != int(whole):
            raise self.fault(value, f"expected a whole number from {self.first} to {self.first + self.count - 1}")
        return int(whole) - self.first

    def vector(self, value: Any) -> bytes:
        return one_hot(self.number(value), self.count)


class Digits(Part):
    """MultiDiscrete and MultiBinary."""

    def __init__(self, space: Any, path: tuple[Any, ...]) -> None:
        super().__init__(space, path)
        self.is_binary = isinstance(space, spaces.MultiBinary)
        self.firsts = numpy.zeros(math.prod(space.shape), int) if self.is_binary else space.start.ravel().astype(int)
        self.counts = self.firsts + 2 if self.is_binary else space.nvec.ravel().astype(int)
        self.ranges: list[tuple[int, int]] = list(zip(self.firsts.tolist(), self.counts.tolist()))
        # No table holds more than 64 digits that vary, and the product of a million would take long.
        self.states = math.prod([count for _, count in self.ranges if count > 1][:64])

    def digits(self) -> Iterator[tuple[tuple[Any, ...], int, int]]:
        for place, (first, count) in zip(numpy.ndindex(self.space.shape), self.ranges):
            yield self.path + place, first, count

    def stray(self, value: Any, index: int, entry: float) -> Fault:
        first, count = self.ranges[index]
        return self.fault(value, f"entry {index} is {entry:g}, not a whole number from {first} to {first + count - 1}")

    def number(self, value: Any) -> int:
        state, entries = 0, self.array(value, len(self.ranges), float).ravel().tolist()
        for index, (entry, (first, count)) in enumerate(zip(entries, self.ranges)):
            if not (first <= entry < first + count and entry.is_integer()):
                raise self.stray(value, index, entry)
            state = state * count + int(entry) - first
        return state

    def vector(self, value: Any) -> bytes:
        entries = self.array(value, len(self.ranges), float).ravel()
        digits = entries - self.firsts
        is_inside = (digits >= 0) & (digits < self.counts) & (digits == numpy.floor(digits))
        if not is_inside.all():
            index = int(is_inside.argmin())
            raise self.stray(value, index, entries[index])
        if self.is_binary:
            return bytes(digits.astype(numpy.float32).tobytes())
        ends = self.counts.cumsum()
        vector = numpy.zeros(ends[-1], numpy.float32)
        vector[ends - self.counts + digits.astype(int)] = 1
        return vector.tobytes()


class Group(Part):
    """Tuple and Dict. With `chosen`, only those keys are observed, and the others may hold anything."""

    def __init__(self, space: Any, path: tuple[Any, ...], chosen: list[str] | None = None) -> None:
        super().__init__(space, path)
        self.is_dict, self.is_whole = isinstance(space, spaces.Dict), chosen is None
        keys = list(space.keys() if self.is_dict else range(len(space)))
        if unknown := [key for key in chosen or [] if key not in map(str, keys)]:
            raise Fault(f"--observe names `{unknown[0]}`, and its observations have {', '.join(map(str, keys))}")
        self.parts = {key: part_of(space[key], (*path, key)) for key in keys if chosen is None or str(key) in chosen}
        counts = [part.states for part in self.parts.values() if part.states]
        self.states = math.prod(counts) if len(counts) == len(self.parts) else None

    def leaves(self) -> Iterator[Part]:
        for part in self.parts.values():
            yield from part.leaves()

    def digits(self) -> Iterator[tuple[tuple[Any, ...], int, int]]:
        for part in self.parts.values():
            yield from part.digits()

    def split(self, value: Any) -> list[tuple[Part, Any]]:
        try:
            if not self.is_whole or len(value) == len(self.parts):
                return [(part, value[key]) for key, part in self.parts.items()]
        except (TypeError, LookupError):
            pass
        expected = f"a dict with the keys {list(self.parts)}" if self.is_dict else f"a tuple of {len(self.space)} parts"
        raise self.fault(value, f"expected {expected}")

    def number(self, value: Any) -> int:
        state = 0
        for part, entry in self.split(value):
            state = state * (part.states or 0) + part.number(entry)
        return state

    def vector(self, value: Any) -> bytes:
        return b"".join([part.vector(entry) for part, entry in self.split(value)])


def part_of(space: Any, path: tuple[Any, ...]) -> Part:
    if isinstance(space, spaces.Box):
        return Box(space, path)
    if isinstance(space, spaces.Discrete):
        return Discrete(space, path)
    if isinstance(space, (spaces.MultiDiscrete, spaces.MultiBinary)):
        return Digits(space, path)
    if isinstance(space, (spaces.Tuple, spaces.Dict)):
        return Group(space, path)
    return Part(space, path)


class Observations:
    """What is observed of a space: all of it, or the `chosen` parts of a Dict or Tuple."""

    def __init__(self, space: Any, chosen: list[str]) -> None:
        if chosen and not isinstance(space, (spaces.Tuple, spaces.Dict)):
            raise Fault(f"--observe picks parts of a Dict or Tuple, and its observations are {space}")
        self.root = Group(space, (), chosen) if chosen else part_of(space, ())
        if unusable := [part for part in self.root.leaves() if not part.is_supported()]:
            raise self.refusal(unusable)

    def refusal(self, unusable: list[Part]) -> Fault:
        part = unusable[0]
        has_repr = repr(part.space) != object.__repr__(part.space)
        space = repr(part.space) if has_repr else type(part.space).__name__
        spoilt = {other.path[:1] for other in unusable}
        rest = dict.fromkeys(str(leaf.path[0]) for leaf in self.root.leaves() if leaf.path[:1] not in spoilt)
        remedy = "turn it into numbers with gymnasium.wrappers.TransformObservation"
        if rest:
            remedy = f"leave it out with --observe {','.join(rest)}, or {remedy}"
        where = f" in the part {part.name}" if part.path else ""
        return Fault(f"its observations are {space}{where}, which has no fixed size and is not supported: {remedy}")

    def describe(self) -> dict[str, Any]:
        """The fields of `Spaces` in spaces.rs that are about observations."""

        def pointer(path: tuple[Any, ...]) -> str:
            return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)

        states = self.root.states and min(self.root.states, 2**63)
        digits = self.root.digits() if states and states < 2**63 else []
        parts = [(part.name, spaces.flatdim(part.space)) for part in self.root.leaves()]
        return {
            "states": states,
            "digits": [(pointer(path), first, count) for path, first, count in digits],
            "parts": [(name, int(size)) for name, size in parts],
            "inputs": int(sum(size for _, size in parts)),
            "space": str(self.root.space),
        }

    def encoder(self, is_numbered: bool) -> Callable[[Any], bytes]:
        number = self.root.number
        return (lambda observation: STATE.pack(number(observation))) if is_numbered else self.root.vector
