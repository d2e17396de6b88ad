"""Environments as people write them: some unusual but right, and some with a fault."""

import argparse
import os
import subprocess
import time

import gymnasium
import numpy
from gymnasium import spaces, wrappers

argparse.ArgumentParser().parse_args()


class Orders(gymnasium.Space):
    def contains(self, text):
        return isinstance(text, str)


TWO = spaces.Discrete(2)
SIGHTS = {
    "plain": (TWO, lambda side: side),
    "array": (TWO, lambda side: numpy.array([side])),
    "fraction": (TWO, lambda side: side + 0.5),
    "long": (spaces.MultiDiscrete([2, 2]), lambda side: numpy.array([0, 0, side])),
    "digit": (spaces.MultiDiscrete([2, 2]), lambda side: numpy.array([2, side])),
    "tuple": (spaces.Tuple([TWO, TWO]), lambda side: (0, 0, side)),
    "key": (spaces.Dict(side=TWO), lambda side: {"Side": side}),
    "nan": (spaces.Dict(a=TWO, b=spaces.Box(0, 1, (2,))), lambda side: {"a": side, "b": [0, numpy.nan]}),
    "mission": (spaces.Dict(side=TWO, orders=Orders()), lambda side: {"side": side, "orders": "go"}),
    "mixed": (
        spaces.Dict(a=spaces.MultiDiscrete([[3, 2]], start=[[-1, 4]]), b=spaces.MultiBinary(2), c=spaces.Box(0, 1)),
        lambda side: {"a": numpy.array([[1, 4 + side]]), "b": numpy.array([1, 0]), "c": numpy.array([0.5])},
    ),
}


class Lamp(gymnasium.Env):
    """One step: a point for naming the side that is lit. `result` is what step() returns, as Python."""

    action_space = TWO

    def __init__(self, sight="plain", result="(seen,reward,True,False,{})", first="(seen,{})"):
        self.observation_space, self.see = SIGHTS[sight]
        self.result, self.first = compile(result, "result", "eval"), compile(first, "first", "eval")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            numpy.int32(seed)
        self.side = int(self.np_random.integers(2))
        return eval(self.first, globals(), {"seen": self.see(self.side)})

    def step(self, action):
        return eval(self.result, globals(), {"seen": self.see(self.side), "reward": float(action == self.side)})


class Helped(Lamp):
    """Has a helper process, which its slow close() ends."""

    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault
        self.helper = subprocess.Popen(["sleep", "200"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.note("opened")

    def note(self, name):
        with open(name, "a") as book:
            print(self.helper.pid, file=book)

    def step(self, action):
        if self.fault == "dies":
            os._exit(3)
        time.sleep(600 if self.fault == "hangs" else 0)
        return super().step(action)

    def close(self):
        time.sleep(0.4)
        self.helper.terminate()
        self.helper.wait()
        self.note("closed")
        if self.fault == "raises":
            raise OSError("in close")


class Clock(gymnasium.Env):
    """Pays 1 a step, and after `length` steps ends in the given way. Once it has, it has no mask."""

    action_space = observation_space = TWO

    def __init__(self, length, ending):
        self.length, self.ending = length, ending

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        is_over = self.steps == self.length
        return 0, 1.0, is_over and self.ending == "terminated", is_over and self.ending == "truncated", {}

    def action_masks(self):
        assert self.steps < self.length, "the episode is over"
        return [True, True]


class Dice(Lamp):
    """Throws NumPy's global dice until a six comes."""

    def step(self, action):
        throw = numpy.random.randint(1, 7)
        return 0, float(throw), throw == 6, False, {}


class Tiring(Lamp):
    """Pays less with every step that it has ever made."""

    steps = 0

    def step(self, action):
        self.steps += 1
        return 0, 1 / self.steps, True, False, {}


def normalised(what):
    env = gymnasium.make("CartPole-v1")
    if what == "reward":
        return wrappers.ClipReward(wrappers.NormalizeReward(env), -10, 10)
    env = wrappers.NormalizeObservation(env)
    env.update_running_mean = what != "frozen"
    return env


for maker in Lamp, Helped, Clock, Dice, Tiring, normalised:
    gymnasium.register(f"{maker.__name__.title()}-v0", maker)
