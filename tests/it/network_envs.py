"""Environments as people have them. None is registered."""

import gymnasium
import numpy
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

# Each space with the best action for a cue of 0 and of 1.
AIMS = {
    "box": (
        spaces.Box(numpy.array([[0.1, 10]]), numpy.array([[2.1, 12]]), dtype=float),
        [[[0.6, 11.5]], [[1.6, 10.5]]],
    ),
    "whole": (spaces.Box(-2, 2, (1,), int), [[-1], [2]]),
    "multi-discrete": (spaces.MultiDiscrete([3, 2], start=[5, -1]), [[7, -1], [6, 0]]),
    "multi-binary": (spaces.MultiBinary(2), [[1, 0], [0, 1]]),
    "discrete": (spaces.Discrete(3, start=1), [3, 2]),
    "tuple": (spaces.Tuple([spaces.Discrete(2)]), None),
}


class Aim(gymnasium.Env):
    """Shows three cues, one after another. Each step costs the action's distance from the best, times `unit`."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, kind="discrete", unit=1.0):
        self.kind, self.unit = kind, unit
        self.action_space, self.best = AIMS[kind]

    def look(self):
        self.cue = int(self.np_random.integers(2))
        masks = {"multi-discrete": (numpy.int8([0, 1, 1]), numpy.int8([1, 1])), "discrete": numpy.int8([0, 1, 1])}
        return numpy.float32([self.cue]), {"action_mask": masks[self.kind]} if self.kind in masks else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.look()

    def step(self, action):
        assert self.steps < 3, "a step after the end"
        assert self.action_space.contains(action), f"{action!r} is not in the space"
        assert numpy.ravel(action)[0] != {"multi-discrete": 5, "discrete": 1}.get(self.kind), "an illegal action"
        self.steps += 1
        cost = float(numpy.abs(numpy.subtract(action, self.best[self.cue])).sum())
        observation, info = self.look()
        return observation, -cost * self.unit, self.steps == 3 and self.cue == 0, self.steps == 3, info


class Tip(gymnasium.RewardWrapper):
    def __init__(self, env, amount, times=1):
        super().__init__(env)
        self.amount = amount * times

    def reward(self, reward):
        return reward + self.amount


def of_any_size(num_envs, mode):
    return SyncVectorEnv([Aim] * num_envs, autoreset_mode=AutoresetMode(mode))


def of_three():
    return SyncVectorEnv([lambda: Aim("multi-binary")] * 3)


def not_an_environment():
    return 7
