"""Plays a few episodes at random, to find out what an environment does not declare."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from dividend_lane import CUT_OFF, GOES_ON, GlobalGenerators, Lane

EPISODES = 4
# An episode is followed for this many times the step cap, which is what a default evaluation may cost as well.
PATIENCE = 100
REPEATED_STEPS = 16
NO_CAP = 2**63


class Trial:
    def __init__(
        self, lane: Lane, encode: Callable[[Any], bytes], generators: GlobalGenerators, show_life: Callable[[], None]
    ) -> None:
        self.lane, self.encode, self.generators, self.show_life = lane, encode, generators, show_life

    def play(self, seed: int) -> Iterator[tuple[float, int, Any]]:
        """The reward, the standing and the observation of each step of one episode."""
        self.generators.seed(seed)
        generator, standing = random.Random(seed), GOES_ON
        observation, mask = self.lane.reset(seed)
        yield 0.0, standing, observation
        while standing == GOES_ON:
            self.show_life()
            action = self.lane.actions.random(mask, generator)
            reward, standing, observation, mask = self.lane.step(action, NO_CAP, is_evaluation=True)
            yield reward, standing, observation

    def keeps_to_its_seed(self) -> bool:
        def opening() -> list[tuple[float, bytes]]:
            return [(reward, self.encode(seen)) for reward, _, seen in islice(self.play(0), REPEATED_STEPS)]

        return opening() == opening()

    def has_own_limit(self, step_cap: int) -> bool:
        """Whether the cap would cut short an episode that the environment ends on time by itself.

        The signs are an episode that is truncated after the cap, or two that end after it on the same step.
        """
        late_endings = set()
        for seed in range(EPISODES):
            standing = GOES_ON
            for _, standing, _ in islice(self.play(seed), PATIENCE * step_cap + 1):
                pass
            if standing == GOES_ON:
                return False
            if self.lane.steps > step_cap:
                if standing == CUT_OFF or self.lane.steps in late_endings:
                    return True
                late_endings.add(self.lane.steps)
        return False
