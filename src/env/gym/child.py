"""Steps Gymnasium environments for the parent process. child.rs describes the messages."""

from __future__ import annotations

import json
import math
import os
import random
import socket
import struct
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

HEADER = struct.Struct("=II")
ORDER = struct.Struct("=Iiq")
OUTCOME = struct.Struct("=fB")
STATE = struct.Struct("=f")
ANSWER, ERROR = 0, 1


def numbering(space: Any) -> tuple[int, Callable[[Any], int]] | None:
    """The number of observations and a function that numbers them, if they can be counted."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        first, count = int(space.start), int(space.n)

        def number(observation: Any) -> int:
            if not first <= observation < first + count:
                raise ValueError(f"the observation {observation} is outside {space}")
            return int(observation) - first

        return count, number
    values: Callable[[Any], Any]
    if isinstance(space, spaces.MultiDiscrete):
        subspaces = [spaces.Discrete(n, start=start) for n, start in zip(space.nvec.flat, space.start.flat)]
        values = flat
    elif isinstance(space, spaces.MultiBinary):
        subspaces, values = [spaces.Discrete(2)] * math.prod(space.shape), flat
    elif isinstance(space, spaces.Tuple):
        subspaces, values = list(space.spaces), tuple  # type: ignore[arg-type]
    elif isinstance(space, spaces.Dict):
        subspaces = list(space.values())  # type: ignore[arg-type]
        values = lambda observation: [observation[key] for key in space]
    else:
        return None
    parts = [part for part in map(numbering, subspaces) if part]

    def combined(observation: Any) -> int:
        state = 0
        for (count, number), value in zip(parts, values(observation)):
            state = state * count + number(value)
        return state

    return (math.prod(count for count, _ in parts), combined) if len(parts) == len(subspaces) else None


def digits(space: Any, pointer: str = "") -> Iterator[tuple[str, int, int]]:
    """Where each digit of a state's number is in an observation as JSON, its first value, and its count."""
    import numpy
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        yield pointer, int(space.start), int(space.n)
    elif isinstance(space, (spaces.Tuple, spaces.Dict)):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from digits(part, f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}")
    else:
        is_binary = isinstance(space, spaces.MultiBinary)
        for place in numpy.ndindex(space.shape):
            first, count = (0, 2) if is_binary else (int(space.start[place]), int(space.nvec[place]))
            yield "/".join([pointer, *map(str, place)]), first, count


def flat(array: Any) -> Any:
    import numpy

    return numpy.ravel(array).tolist()


class Lanes:
    def __init__(self, name: str, arguments: dict[str, Any], step_cap: int) -> None:
        import gymnasium
        import numpy

        self.numpy, self.spaces = numpy, gymnasium.spaces

        def make() -> Any:
            env = gymnasium.make(name, **{"disable_env_checker": True, **arguments})
            has_limit = env.spec is not None and env.spec.max_episode_steps is not None
            return env if has_limit else gymnasium.wrappers.TimeLimit(env, step_cap)

        self.make = make
        self.envs = [make()]
        self.space, actions = self.envs[0].observation_space, self.envs[0].action_space
        if not isinstance(actions, self.spaces.Discrete):
            raise TypeError(f"its actions are {actions}, and only a Discrete action space is supported")
        if not self.space.is_np_flattenable:
            raise TypeError(f"its observations are {self.space}, which has no fixed size and is not supported")
        self.first_action, self.all_legal = int(actions.start), b"\1" * int(actions.n)
        self.numbering = numbering(self.space)
        self.has_mask_method = self.envs[0].has_wrapper_attr("action_masks")
        self.has_mask_key = isinstance(self.space, self.spaces.Dict) and "action_mask" in self.space.spaces

    def describe(self) -> bytes:
        states = self.numbering and min(self.numbering[0], 2**63)
        sizes: dict[str, Any] = {
            "states": states,
            "inputs": self.spaces.flatdim(self.space),
            "actions": len(self.all_legal),
        }
        sizes["digits"] = list(digits(self.space)) if states and states < 2**63 else []
        return json.dumps({**sizes, "first_action": self.first_action, "space": str(self.space)}).encode()

    def encoder(self, is_numbered: bool) -> Callable[[Any], bytes]:
        asarray, float32, space = self.numpy.asarray, self.numpy.float32, self.space
        if is_numbered and self.numbering:
            number = self.numbering[1]
            return lambda observation: STATE.pack(number(observation))
        if isinstance(space, self.spaces.Box):
            return lambda observation: asarray(observation, float32).tobytes()
        return lambda observation: asarray(self.spaces.flatten(space, observation), float32).tobytes()

    def mask(self, env: Any, observation: Any, info: dict[str, Any]) -> bytes:
        mask = info.get("action_mask")
        if mask is None and self.has_mask_key:
            mask = observation["action_mask"]
        elif mask is None and self.has_mask_method:
            mask = env.get_wrapper_attr("action_masks")()
        return self.all_legal if mask is None else self.numpy.asarray(mask, bool).tobytes()

    def step(self, orders: bytes, is_numbered: bool) -> bytes:
        encode, mask, envs = self.encoder(is_numbered), self.mask, self.envs
        parts: list[bytes] = []
        for lane, action, seed in ORDER.iter_unpack(orders):
            if action < 0:
                envs.extend(self.make() for _ in range(len(envs), lane + 1))
                # For environments that draw from the global generators.
                random.seed(seed)
                self.numpy.random.seed(seed % 2**32)
            else:
                observation, reward, has_ended, is_cut_off, info = envs[lane].step(action + self.first_action)
                parts += OUTCOME.pack(reward, 1 if has_ended else 2 if is_cut_off else 0), encode(observation)
                parts.append(mask(envs[lane], observation, info))
                if not (has_ended or is_cut_off):
                    continue
            observation, info = envs[lane].reset(seed=seed if seed >= 0 else None)
            parts += encode(observation), mask(envs[lane], observation, info)
        return b"".join(parts)


def main() -> None:
    # The environment may read its standard input, and must find nothing there.
    parent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests, lanes = parent.makefile("rb"), None

    def send(kind: int, body: bytes) -> None:
        parent.sendall(HEADER.pack(kind, len(body)) + body)

    try:
        lanes = Lanes(sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]))
        send(ANSWER, lanes.describe())
        while header := requests.read(HEADER.size):
            is_numbered, length = HEADER.unpack(header)
            send(ANSWER, lanes.step(requests.read(length), is_numbered))
    except Exception as error:  # noqa: BLE001 (whatever an environment raises goes to the parent)
        if isinstance(error, ModuleNotFoundError) and error.name in ("gymnasium", "numpy"):
            cause = f"{sys.executable} has no Gymnasium: run `pip install gymnasium`, or give another --python"
        else:
            where = traceback.extract_tb(error.__traceback__)[-1]
            cause = str(error)
            if where.filename != "<string>" and not type(error).__module__.startswith("gymnasium"):
                cause = f"{type(error).__name__}: {error} ({where.filename}:{where.lineno})"
        try:
            send(ERROR, cause.encode(errors="replace"))
        except OSError:
            pass  # The parent has gone.
    finally:
        for env in lanes.envs if lanes else []:
            env.close()


if __name__ == "__main__":
    main()
