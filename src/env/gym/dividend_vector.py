"""Gymnasium's vector environments, whose instances all step at once and begin new episodes by themselves."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy
from dividend_actions import Actions
from dividend_lane import CUT_OFF, ENDED, GOES_ON, OUTCOME, RESTARTED, checked_mask, checked_reward, flag, raised
from dividend_spaces import Fault
from gymnasium import wrappers
from gymnasium.vector.utils import iterate


def layers(env: Any) -> Iterator[Any]:
    while isinstance(env, gymnasium.vector.VectorWrapper):
        yield env
        env = env.env


class Vector:
    """The parts of a vector environment's answers, instance by instance."""

    def __init__(self, env: Any) -> None:
        self.env = env
        # Gymnasium 1.0 names no mode, and resets on the next step.
        mode = env.metadata.get("autoreset_mode", "NextStep")
        self.mode = getattr(mode, "value", mode)
        self.is_over = [False] * env.num_envs

    def prepare(self) -> Actions:
        for layer in layers(self.env):
            if isinstance(layer, (wrappers.vector.NormalizeObservation, wrappers.vector.NormalizeReward)):
                raise Fault(
                    f"{type(layer).__name__} keeps running means that no policy holds. Remove the wrapper: "
                    "observations and rewards are scaled here"
                )
        self.actions = Actions(self.env.single_action_space)
        return self.actions

    def call(self, name: str, *values: Any, **keywords: Any) -> Any:
        try:
            return getattr(self.env, name)(*values, **keywords)
        except (Exception, SystemExit) as error:  # noqa: BLE001 (whatever an environment raises goes to the parent)
            raise raised(f"{name}()", error) from None

    def sights(self, observations: Any, info: Mapping[str, Any]) -> list[tuple[Any, bytes]]:
        """Each instance's observation and mask."""
        each = list(iterate(self.env.observation_space, observations))
        if len(each) != len(self.is_over):
            raise Fault(f"it gave {len(each)} observations; expected one for each of {len(self.is_over)} instances")
        return [(observation, self.mask(observation, info, index)) for index, observation in enumerate(each)]

    def mask(self, observation: Any, info: Mapping[str, Any], index: int) -> bytes:
        all_legal = self.actions.all_legal
        if "action_mask" in info and ("_action_mask" not in info or info["_action_mask"][index]):
            return checked_mask('info["action_mask"]', info["action_mask"][index], all_legal)
        mask = observation.get("action_mask") if isinstance(observation, Mapping) else None
        return checked_mask('observation["action_mask"]', mask, all_legal)

    def reset(self, seed: int | None) -> list[tuple[Any, bytes]]:
        self.is_over = [False] * len(self.is_over)
        return self.sights(*self.call("reset", seed=seed))

    def step(self, actions: Any) -> list[tuple[float, int, tuple[Any, bytes], tuple[Any, bytes]]]:
        """For each instance: the reward, how its episode stands, the sight that the step led to, and that to act on."""
        observations, rewards, terminated, truncated, info = self.call("step", numpy.asarray(actions))
        standings = [
            RESTARTED if was_over else ENDED if flag("terminated", ends) else CUT_OFF * flag("truncated", is_cut_off)
            for was_over, ends, is_cut_off in zip(self.is_over, terminated, truncated)
        ]
        is_over = [standing in (ENDED, CUT_OFF) for standing in standings]
        reached = current = self.sights(observations, info)
        if self.mode == "NextStep":
            self.is_over = is_over
        elif any(is_over) and self.mode == "SameStep":
            reached = list(current)
            for index in numpy.flatnonzero(is_over).tolist():
                last = info["final_obs"][index]
                reached[index] = last, self.mask(last, info.get("final_info", {}), index)
        elif any(is_over):
            fresh = self.sights(*self.call("reset", options={"reset_mask": numpy.array(is_over)}))
            current = [new if ended else old for old, new, ended in zip(reached, fresh, is_over)]
        return list(zip(map(checked_reward, numpy.asarray(rewards).tolist()), standings, reached, current))

    def answer(self, actions: Any, encode: Callable[[Any], bytes]) -> bytes:
        parts: list[bytes] = []
        for reward, standing, (observation, mask), (first, first_mask) in self.step(actions):
            parts += OUTCOME.pack(reward, standing), encode(observation), mask
            if standing in (ENDED, CUT_OFF):
                parts += encode(first), first_mask
        return b"".join(parts)


class FirstInstance(gymnasium.Env):
    """A vector environment as a single one, so that an episode can be evaluated from a seed of its own."""

    def __init__(self, env: Any) -> None:
        self.vector = Vector(env)
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.generator = random.Random(0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.actions = self.vector.prepare()
        self.current = self.vector.reset(seed)
        return self.shown(self.current[0])

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        others = [self.actions.random(mask, self.generator) for _, mask in self.current[1:]]
        results = self.vector.step([action, *others])
        self.current = [current for *_, current in results]
        reward, standing, reached, _ = results[0]
        observation, info = self.shown(reached)
        return observation, reward, standing == ENDED, standing not in (GOES_ON, ENDED), info

    @staticmethod
    def shown(sight: tuple[Any, bytes]) -> tuple[Any, dict[str, Any]]:
        observation, mask = sight
        return observation, {"action_mask": numpy.frombuffer(mask, numpy.uint8)}

    def close(self) -> None:
        self.vector.env.close()
