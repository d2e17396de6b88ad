"""Steps Gymnasium environments for the parent process. child.rs describes the messages."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import struct
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

HEADER = struct.Struct("=II")
REQUEST = struct.Struct("=HBB4xIIQ")
ORDER = struct.Struct("=I4xq")
STEP, TRIAL, DRAWS, CODE = range(4)
ANSWER, ERROR, SIGN_OF_LIFE = 0, 1, 2
SECONDS_BETWEEN_SIGNS_OF_LIFE = 0.1


class Parent:
    def __init__(self) -> None:
        # The environment may read its standard input, and must find nothing there.
        self.socket = socket.socket(fileno=os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self.requests = self.socket.makefile("rb")
        self.next_sign = 0.0

    def send(self, kind: int, body: bytes) -> None:
        self.socket.sendall(HEADER.pack(kind, len(body)) + body)

    def show_life(self) -> None:
        if time.monotonic() > self.next_sign:
            self.next_sign = time.monotonic() + SECONDS_BETWEEN_SIGNS_OF_LIFE
            self.send(SIGN_OF_LIFE, b"")

    def fail(self, cause: str) -> None:
        with contextlib.suppress(OSError):  # The parent has gone.
            self.send(ERROR, cause.encode(errors="replace"))


PARENT = Parent()
try:
    from dividend_code import fingerprint
    from dividend_lane import GOES_ON, OUTCOME, GlobalGenerators, Lane, raised
    from dividend_maker import Maker
    from dividend_spaces import Fault, Observations
    from dividend_trial import NO_CAP, Trial
    from dividend_vector import FirstInstance, Vector
    from gymnasium.vector import VectorEnv
except ImportError as missing:
    PARENT.fail(f"{sys.executable} has no Gymnasium ({missing}): run `pip install gymnasium`, or give another --python")
    sys.exit()


class Lanes:
    def __init__(self, setup: dict[str, Any]) -> None:
        self.setup = setup
        self.lanes: list[Lane] = []
        # The lanes for training, if the environment is a vector environment.
        self.vector: Vector | None = None
        self.generators = GlobalGenerators()

    def add_lane(self) -> None:
        env = self.maker.make(1)
        self.lanes.append(Lane(FirstInstance(env) if isinstance(env, VectorEnv) else env))
        self.lanes[-1].prepare()

    def open(self) -> bytes:
        """Makes the first instance, and describes it."""
        self.maker = Maker(self.setup)
        self.add_lane()
        first = self.lanes[0].env
        self.observations = Observations(first.observation_space, self.setup["observed"])
        self.actions = self.lanes[0].actions
        self.is_vector = isinstance(first, FirstInstance)
        if self.is_vector:
            first.vector.prepare()
        fixed_lanes = int(first.vector.env.num_envs) if self.is_vector and not self.maker.takes_size else None
        traits = {"is_vector": self.is_vector, "fixed_lanes": fixed_lanes}
        return json.dumps({**self.observations.describe(), **self.actions.describe(), **traits}).encode()

    def reset(self, orders: bytes, encode: Callable[[Any], bytes], is_evaluation: bool) -> bytes:
        seeds = [seed for _, seed in ORDER.iter_unpack(orders)]
        if self.is_vector and not is_evaluation:
            self.vector = Vector(self.maker.make(len(seeds)))
            self.vector.prepare()
            self.generators.seed(seeds[0])
            # It seeds its instances with this number and those that follow, which must not run out of bits.
            return b"".join(encode(observation) + mask for observation, mask in self.vector.reset(seeds[0] // 2))
        while len(self.lanes) < len(seeds):
            self.add_lane()
        return b"".join(self.begin(lane, seed, encode) for lane, seed in zip(self.lanes, seeds))

    def begin(self, lane: Lane, seed: int, encode: Callable[[Any], bytes]) -> bytes:
        if seed >= 0:
            self.generators.seed(seed)
        observation, mask = lane.reset(seed if seed >= 0 else None)
        return encode(observation) + mask

    def step(self, orders: bytes, rows: bytes, is_numbered: bool, is_evaluation: bool, step_cap: int) -> bytes:
        encode, lanes = self.observations.encoder(is_numbered), self.lanes
        if not rows:
            return self.reset(orders, encode, is_evaluation)
        if self.vector:
            return self.vector.answer(self.actions.decode(rows), encode)
        step_cap = NO_CAP if lanes[0].has_time_limit else step_cap
        parts: list[bytes] = []
        for (lane, seed), action in zip(ORDER.iter_unpack(orders), self.actions.decode(rows)):
            reward, standing, observation, mask = lanes[lane].step(action, step_cap, is_evaluation)
            parts += OUTCOME.pack(reward, standing), encode(observation), mask
            if standing != GOES_ON:
                parts.append(self.begin(lanes[lane], seed, encode))
        return b"".join(parts)

    def trial(self, step_cap: int) -> bytes:
        root = self.observations.root
        encode = (lambda seen: str(root.number(seen)).encode()) if 0 < (root.states or 0) < 2**63 else root.vector
        trial = Trial(self.lanes[0], encode, self.generators, PARENT.show_life)
        keeps_to_its_seed = trial.keeps_to_its_seed()
        has_own_limit = not self.lanes[0].has_time_limit and trial.has_own_limit(step_cap)
        return json.dumps({"keeps_to_its_seed": keeps_to_its_seed, "has_own_limit": has_own_limit}).encode()

    def serve(self) -> None:
        PARENT.send(ANSWER, self.open())
        while request := PARENT.requests.read(REQUEST.size):
            kind, is_numbered, is_evaluation, of_orders, of_actions, step_cap = REQUEST.unpack(request)
            if kind == STEP:
                orders, rows = PARENT.requests.read(of_orders), PARENT.requests.read(of_actions)
                PARENT.send(ANSWER, self.step(orders, rows, is_numbered, is_evaluation, step_cap))
            elif kind == TRIAL:
                PARENT.send(ANSWER, self.trial(step_cap))
            elif kind == DRAWS:
                PARENT.send(ANSWER, json.dumps(self.generators.check()).encode())
            elif kind == CODE:
                PARENT.send(ANSWER, json.dumps(fingerprint()).encode())

    def close(self) -> None:
        for env in [lane.env for lane in self.lanes] + ([self.vector.env] if self.vector else []):
            try:
                env.close()
            except (Exception, SystemExit) as error:  # noqa: BLE001 (the other instances must still be closed)
                print(f"{self.setup['id']}: {raised('close()', error)}", file=sys.stderr)


class Abandoned(BaseException):
    """The parent has given up waiting."""


def leave_signals_to_parent() -> None:
    """A batch system signals every process of a job, and the parent still needs this one to finish its round.

    These are handlers, because the environment's own processes would inherit a signal's being ignored.
    """

    def abandon(*_: object) -> None:
        raise Abandoned

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    warnings = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2
    earlier = {number: signal.signal(number, lambda *_: None) for number in warnings}
    earlier[signal.SIGHUP] = signal.signal(signal.SIGHUP, abandon)
    os.register_at_fork(after_in_child=restore)


def main() -> None:
    # Taken out, so that an environment's own argument parser finds nothing.
    lanes = Lanes(json.loads(sys.argv.pop()))
    if ":" in lanes.setup["id"] or lanes.setup["wrappers"]:
        sys.path.insert(0, "")
    leave_signals_to_parent()
    try:
        lanes.serve()
    except Fault as fault:
        PARENT.fail(str(fault))
    except Exception as error:  # noqa: BLE001 (whatever goes wrong is told to the parent)
        PARENT.fail(" ".join(traceback.format_exception_only(type(error), error)).strip())
    except Abandoned:
        pass
    finally:
        lanes.close()


if __name__ == "__main__":
    main()
