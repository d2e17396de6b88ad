"""One instance of an environment, with every answer checked against Gymnasium's interface."""

from __future__ import annotations

import math
import random
import struct
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy
from dividend_actions import Actions
from dividend_spaces import Fault, one_number, shown
from gymnasium import spaces, wrappers

# How an episode stands after a step. A vector environment may use a step to restart, in place of the action.
GOES_ON, ENDED, CUT_OFF, RESTARTED = 0, 1, 2, 3
OUTCOME = struct.Struct("=fB")
LARGEST_REWARD = float(numpy.finfo(numpy.float32).max)
INTERFACE = (
    "reset(seed=, options=) must return (observation, info), and step() five values: (observation, reward, "
    "terminated, truncated, info). An environment with the old Gym interface needs porting, or the wrapper of Shimmy"
)


def raised(call: str, error: BaseException) -> Fault:
    """Says which call to the environment raised `error`, and on which line."""
    where = traceback.extract_tb(error.__traceback__)[-1]
    text = f"{call} raised {type(error).__name__}: {error} ({where.filename}:{where.lineno})"
    signs_of_old_gym = ("unexpected keyword argument 'seed'", "unexpected keyword argument 'options'", "5, got 4")
    return Fault(f"{text}; {INTERFACE}" if any(sign in str(error) for sign in signs_of_old_gym) else text)


def layers(env: Any) -> Iterator[Any]:
    """The wrappers around an environment, from the outside in."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def flag(name: str, value: Any) -> bool:
    if value is True or value is False or isinstance(value, numpy.bool_):
        return bool(value)
    if (number := one_number(value)) not in (0, 1):
        raise Fault(f"step() returned {shown(value)} as `{name}`; expected True or False")
    return bool(number)


def checked_reward(value: Any) -> float:
    reward = value if isinstance(value, (float, int)) else one_number(value)
    if reward is None or not -LARGEST_REWARD <= reward <= LARGEST_REWARD:
        text = "NaN" if isinstance(reward, float) and math.isnan(reward) else shown(value)
        raise Fault(f"a reward is {text}; expected one finite number that fits a float32")
    return reward


class Tap(gymnasium.Wrapper):
    """Goes under another wrapper, and remembers what that one was given."""

    def __init__(self, above: Any) -> None:
        super().__init__(above.env)
        above.env = self
        self.rewards: list[Any] = []
        self.is_truncated = False

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        _, reward, _, self.is_truncated, _ = result
        self.rewards.append(reward)
        return result


class Lane:
    def __init__(self, env: Any) -> None:
        self.env = env
        self.steps = 0

    def prepare(self) -> None:
        """Refuses what cannot be learned. It is apart from the constructor so that a refused instance is closed."""
        env, self.actions = self.env, Actions(self.env.action_space)
        self.all_legal = self.actions.all_legal
        stack = list(layers(env))
        if any(isinstance(layer, wrappers.NormalizeObservation) and layer.update_running_mean for layer in stack):
            raise Fault(
                "NormalizeObservation keeps running means that no policy holds, so a policy would get other inputs "
                "in every new process. Remove the wrapper: observations are scaled here, and the policy holds that "
                "scaling. Or give the wrapper fixed statistics, and set its update_running_mean to False"
            )
        limits = [layer for layer in stack if isinstance(layer, wrappers.TimeLimit)]
        normalisers = [layer for layer in stack if isinstance(layer, wrappers.NormalizeReward)]
        self.has_time_limit = bool(limits)
        self.has_mask_method = env.has_wrapper_attr("action_masks")
        space = env.observation_space
        self.has_mask_key = isinstance(space, spaces.Dict) and "action_mask" in space.spaces
        self.below_normaliser = Tap(normalisers[-1]) if normalisers else None
        self.below_limit = Tap(limits[-1]) if limits and self.has_mask_method else None
        self.taps = [tap for tap in (self.below_normaliser, self.below_limit) if tap]

    def reset(self, seed: int | None) -> tuple[Any, bytes]:
        """The first observation, and its mask."""
        self.steps = 0
        try:
            result = self.env.reset(seed=seed)
        except (Exception, SystemExit) as error:  # noqa: BLE001
            raise raised(f"reset(seed={seed})", error) from None
        if not (isinstance(result, (tuple, list)) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise Fault(f"reset() returned {shown(result)}; {INTERFACE}")
        observation, info = result
        return observation, self.mask(observation, info, may_ask=True)

    def step(self, action: Any, step_cap: int, is_evaluation: bool) -> tuple[float, int, Any, bytes]:
        """The reward, how the episode stands, the next observation and its mask."""
        self.steps += 1
        for tap in self.taps:
            tap.rewards.clear()
        try:
            result = self.env.step(action)
        except (Exception, SystemExit) as error:  # noqa: BLE001
            raise raised(f"step({action})", error) from None
        try:
            observation, reward, terminated, truncated, info = result
        except (TypeError, ValueError):
            raise Fault(f"step() returned {shown(result)}; {INTERFACE}") from None
        reward = checked_reward(reward)
        if is_evaluation and self.below_normaliser:
            reward = sum(map(checked_reward, self.below_normaliser.rewards))
        if type(info) is not dict and not isinstance(info, Mapping):
            raise Fault(f"step() returned {shown(info)} as `info`; expected a dict")
        if terminated is not False and flag("terminated", terminated):
            return reward, ENDED, observation, self.all_legal
        if truncated is not False and flag("truncated", truncated):
            # The state still has a value, which needs its mask. But an environment that knows its episode to be
            # over may have no state left to be asked about.
            is_unaware = self.below_limit is not None and not self.below_limit.is_truncated
            return reward, CUT_OFF, observation, self.mask(observation, info, may_ask=is_unaware)
        standing = CUT_OFF if self.steps >= step_cap else GOES_ON
        return reward, standing, observation, self.mask(observation, info, may_ask=True)

    def mask(self, observation: Any, info: Mapping[str, Any], may_ask: bool) -> bytes:
        source, mask = 'info["action_mask"]', info.get("action_mask")
        if mask is None and self.has_mask_key and isinstance(observation, Mapping):
            source, mask = 'observation["action_mask"]', observation.get("action_mask")
        elif mask is None and self.has_mask_method and may_ask:
            source = "action_masks()"
            try:
                mask = self.env.get_wrapper_attr("action_masks")()
            except (Exception, SystemExit) as error:  # noqa: BLE001
                raise raised(source, error) from None
        return self.all_legal if mask is None else checked_mask(source, mask, self.all_legal)


def checked_mask(source: str, mask: Any, all_legal: bytes) -> bytes:
    """A mask means nothing to a Box, which has no options."""
    if mask is None or not all_legal:
        return all_legal
    # Gymnasium's own masks for MultiDiscrete have an array for each choice.
    is_in_parts = isinstance(mask, (tuple, list)) and all(
        isinstance(part, (numpy.ndarray, list, tuple)) for part in mask
    )
    flags = as_flags([entry for part in mask for entry in part] if is_in_parts else mask)
    if flags is None or len(flags) != len(all_legal):
        raise Fault(f"the mask {source} is {shown(mask)}; expected a 0 or 1 for each of {len(all_legal)} actions")
    return flags


def as_flags(mask: Any) -> bytes | None:
    """A byte for each entry, if all are 0 or 1. Any other number may mean either: an additive mask forbids with -inf."""
    try:
        array = numpy.asarray(mask)
    except ValueError:
        return None
    if array.itemsize == 1:
        flags = array.tobytes()
        return None if flags.strip(b"\0\1") else flags
    if array.dtype.kind not in "iufO":
        return None
    is_legal = array.astype(bool)
    return is_legal.tobytes() if (is_legal == array).all() else None


class GlobalGenerators:
    """Those of `random` and `numpy.random`, which some environments draw from in place of their own."""

    def __init__(self) -> None:
        self.were_drawn_from = False
        self.as_seeded: object = None

    def state(self) -> object:
        legacy: Any = numpy.random.get_state()
        return random.getstate(), legacy[1].tobytes(), legacy[2:]

    def seed(self, seed: int) -> None:
        self.check()
        random.seed(seed)
        numpy.random.seed(seed % 2**32)
        self.as_seeded = self.state()

    def check(self) -> bool:
        """Whether anything has drawn from them since they were first seeded."""
        self.were_drawn_from = self.were_drawn_from or self.as_seeded not in (None, self.state())
        return self.were_drawn_from
