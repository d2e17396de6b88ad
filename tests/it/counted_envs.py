import os
import time

import gymnasium
from gymnasium import spaces


class Treadmill(gymnasium.Env):
    """Action 1 ends the episode, at a cost. So exploring episodes are short, and greedy ones last to the time limit."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def __init__(self, wait=0.0, work=0.0, mark=None):
        self.wait, self.work, self.mark = wait, work, mark

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        if self.mark:
            # One byte for each step, in a file for each process.
            with open(f"{self.mark}/{os.getpid()}", "ab") as file:
                file.write(b".")
        time.sleep(self.wait)
        done = time.process_time() + self.work
        while time.process_time() < done:
            pass
        return 0, -1.0 if action else 0.01, bool(action), False, {}


gymnasium.register("Treadmill-v0", Treadmill, max_episode_steps=300)
