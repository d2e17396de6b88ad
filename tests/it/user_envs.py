import os
import sys
import time

import gymnasium
import numpy
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """Action 6 goes forward, 7 goes back, and 5 is never legal. The end, four cells on, pays 1."""

    action_space = spaces.Discrete(3, start=5)

    def __init__(self, fault=None, vector=False):
        self.fault, self.vector, self.steps = fault, vector, 0
        cell = spaces.Tuple([spaces.Discrete(5, start=10), spaces.MultiBinary(1)])
        self.observation_space = spaces.Box(0, 1, (1,)) if vector else cell

    def look(self):
        observation = [self.cell / 4] if self.vector else (10 + self.cell, numpy.array([self.cell % 2]))
        return observation, {"action_mask": numpy.array([0, 1, self.cell > 0], dtype=numpy.int8)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.look()

    def step(self, action):
        assert action == 6 or (action == 7 and self.cell > 0), "an illegal action"
        self.cell += 1 if action == 6 else -1
        self.steps += 1
        observation, info = self.look()
        reward = 1.0 if self.cell == 4 else -0.25
        if self.steps == 20:
            if self.fault == "prints":
                print("noise" * 100_000, sys.stdin.read())
                os.write(1, b"more noise")
            elif self.fault == "dies":
                if os.fork() == 0:
                    os.close(1)
                    os.close(2)
                    time.sleep(5)
                os._exit(3)
            elif self.fault == "raises":
                raise KeyError("lost")
            elif self.fault == "sleeps":
                time.sleep(600)
            elif self.fault == "nan":
                reward = float("nan")
            elif self.fault == "grows":
                observation = [0, 0]
        return observation, reward, self.cell == 4, False, info


gymnasium.register("Corridor-v0", Corridor)


class Fickle(gymnasium.Env):
    """Action 1 pays. From its 150th step on, an instance that is not seeded anew pays for action 0 instead."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.steps = 0
        return [1], {}

    def step(self, action):
        self.steps += 1
        return [1], float(action == (self.steps < 150)), True, False, {}


gymnasium.register("Fickle-v0", Fickle)


class Gauge(gymnasium.Env):
    """Action 1 pays if the pressure is above 100,000 and the flow above 0, or neither is. Otherwise action 0 pays."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(-numpy.inf, numpy.inf, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reading = self.np_random.uniform([99_000, -2e-4], [101_000, 2e-4])
        return self.reading, {}

    def step(self, action):
        pressure, flow = self.reading
        return self.reading, float(action == ((pressure > 100_000) == (flow > 0))), True, False, {}


gymnasium.register("Gauge-v0", Gauge)
