"""Prints the seconds that Stable-Baselines3's default PPO trains on CartPole until it scores 475.

The policy is checked after every update, on 100 episodes. Imports and checks are not timed.
"""

import json
import sys
import time

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

seed = int(sys.argv[1])
model = PPO("MlpPolicy", "CartPole-v1", seed=seed, device="cpu")
seconds, score = 0.0, 0.0
while score < 475:
    began = time.perf_counter()
    model.learn(model.n_steps, reset_num_timesteps=False)
    seconds += time.perf_counter() - began
    score = evaluate_policy(model, make_vec_env("CartPole-v1", 100, seed=1000 + seed), 100)[0]
print(json.dumps({"seconds": seconds, "steps": model.num_timesteps}))
