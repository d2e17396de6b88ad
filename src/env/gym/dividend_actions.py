"""Turns the parent's rows of numbers into actions of an environment's space."""

from __future__ import annotations

import math
import random
from typing import Any

import numpy
from dividend_spaces import Fault
from gymnasium import spaces

SUPPORTED: Any = spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box
# The parent holds an option's number in a float32, which counts this far.
MOST_OPTIONS = 2**24
NO_BOUND = float(numpy.finfo(numpy.float32).max)


class Actions:
    def __init__(self, space: Any) -> None:
        if not isinstance(space, SUPPORTED):
            raise Fault(
                f"its actions are {space}; expected Discrete, MultiDiscrete, MultiBinary or Box. "
                "gymnasium.wrappers.TransformAction can turn one of those into the environment's own"
            )
        self.space: Any = space
        self.width = math.prod(space.shape)
        self.is_box, self.is_discrete = isinstance(space, spaces.Box), isinstance(space, spaces.Discrete)
        self.is_whole = not numpy.issubdtype(space.dtype, numpy.floating)
        # For each choice, how many options it has and what the environment calls the first.
        self.counts: list[int] = []
        self.starts: list[int] = []
        if isinstance(space, spaces.MultiBinary):
            self.counts, self.starts = [2] * self.width, [0] * self.width
        elif not self.is_box:
            self.counts = numpy.ravel(space.n if self.is_discrete else space.nvec).tolist()
            self.starts = numpy.ravel(space.start).tolist()
        if not 0 < self.width <= MOST_OPTIONS or sum(self.counts) > MOST_OPTIONS:
            raise Fault(f"its actions are {space}; expected from 1 to {MOST_OPTIONS} numbers or options")
        self.all_legal = b"\1" * sum(self.counts)

    def describe(self) -> dict[str, Any]:
        """The fields of `Spaces` in spaces.rs that are about actions."""
        space: dict[str, Any]
        if self.is_box:
            low, high = (
                numpy.clip(bound.astype(float), -NO_BOUND, NO_BOUND) for bound in (self.space.low, self.space.high)
            )
            space = {"box": {"low": low.ravel().tolist(), "high": high.ravel().tolist()}}
        elif self.is_discrete:
            space = {"discrete": self.counts[0]}
        elif isinstance(self.space, spaces.MultiBinary):
            space = {"multi_binary": self.width}
        else:
            space = {"multi_discrete": self.counts}
        shape = [int(length) for length in self.space.shape]
        return {"actions": space, "action_form": {"starts": self.starts, "shape": shape, "is_whole": self.is_whole}}

    def decode(self, rows: bytes) -> Any:
        """A sequence of actions."""
        if self.is_discrete:
            start = self.starts[0]
            return [start + int(option) for option in memoryview(rows).cast("f")]
        numbers: Any = numpy.frombuffer(rows, numpy.float32).reshape(-1, *self.space.shape)
        if not self.is_box:
            numbers = numbers.astype(int) + numpy.reshape(self.starts, self.space.shape)
        elif self.space.dtype != numpy.float32:
            # A bound that was rounded to a float32 may lie outside the space.
            numbers = numpy.clip(
                numbers.round() if self.is_whole else numbers.astype(float), self.space.low, self.space.high
            )
        # A copy, since an environment may write to its action.
        return numbers.astype(self.space.dtype)

    def random(self, mask: bytes, generator: random.Random) -> Any:
        """A legal action. A number that lacks a bound is drawn as near to 0 as it may be."""
        row: list[float] = []
        if self.is_box:
            for low, high in zip(self.space.low.flat, self.space.high.flat):
                is_bounded = -NO_BOUND < low and high < NO_BOUND
                row.append(
                    generator.uniform(low, high) if is_bounded else min(max(generator.uniform(-1, 1), low), high)
                )
        first = 0
        for count in self.counts:
            options = range(count)
            legal = options if mask is self.all_legal else [option for option in options if mask[first + option]]
            row.append(generator.choice(legal or options))
            first += count
        return self.decode(numpy.array(row, numpy.float32).tobytes())[0]
