"""Makes instances of an environment from its id, which is a registered name, a class or a function, with wrappers."""

from __future__ import annotations

import ast
import importlib
import inspect
import json
import operator
import re
from collections.abc import Callable
from typing import Any

import gymnasium
from dividend_lane import raised
from dividend_spaces import Fault, shown
from gymnasium.vector import VectorEnv

WRAPPER_FORM = (
    "expected names with plain values as arguments, such as 'FrameStackObservation(3), my_module:Shaped(k=2)'"
)


def imported(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except (Exception, SystemExit) as error:  # noqa: BLE001 (whatever an environment raises goes to the parent)
        raise raised(f"import {module}", error) from None


def attribute(owner: Any, name: str) -> Any:
    try:
        return operator.attrgetter(name)(owner)
    except AttributeError:
        return None


def unregistered(name: str) -> Callable[..., Any] | None:
    """The class or function that `module:Name` names, unless the module registers an environment of that name."""
    module_name, colon, inner = name.partition(":")
    if not colon:
        return None
    known = set(gymnasium.registry)
    module = imported(module_name)
    if any(spec.name == inner for key, spec in gymnasium.registry.items() if key not in known):
        return None
    found = attribute(module, inner)
    return found if callable(found) else None


class Wrapping:
    """One of --wrappers."""

    def __init__(self, call: ast.expr) -> None:
        self.name = ast.unparse(call.func if isinstance(call, ast.Call) else call)
        self.values = [ast.literal_eval(value) for value in getattr(call, "args", [])]
        self.keywords = {word.arg: ast.literal_eval(word.value) for word in getattr(call, "keywords", [])}

    def around(self, env: Any) -> Any:
        module, _, name = self.name.rpartition(".")
        built_in = "gymnasium.wrappers.vector" if isinstance(env, VectorEnv) else "gymnasium.wrappers"
        wrapper = attribute(imported(module or built_in), name)
        if not callable(wrapper):
            raise Fault(f"--wrappers names `{name}`, which {module or built_in} does not have")
        return called(f"the wrapper {self.name}", wrapper, env, *self.values, **self.keywords)


def wrappings(text: str) -> list[Wrapping]:
    # A colon after a module's name becomes a dot, so that Python can parse the list. Text in quotes is kept.
    dotted = re.sub(r"""("[^"]*"|'[^']*')|(?<=\w):(?=[A-Za-z_]\w*\s*(?:[(,]|$))""", lambda found: found[1] or ".", text)
    try:
        calls: Any = ast.parse(f"[{dotted}]", mode="eval").body
        return [Wrapping(call) for call in calls.elts]
    except (SyntaxError, ValueError, AttributeError):
        raise Fault(f"--wrappers {text}: {WRAPPER_FORM}") from None


def called(what: str, function: Callable[..., Any], /, *values: Any, **keywords: Any) -> Any:
    """The environment that `function` returns."""
    try:
        env = function(*values, **keywords)
    except gymnasium.error.Error as error:
        raise Fault(str(error)) from None
    except (Exception, SystemExit) as error:  # noqa: BLE001
        raise raised(what, error) from None
    if not isinstance(env, (gymnasium.Env, VectorEnv)):
        raise Fault(f"{what} returned {shown(env)}; expected a gymnasium.Env or a gymnasium.vector.VectorEnv")
    return env


class Maker:
    def __init__(self, setup: dict[str, Any]) -> None:
        self.name, self.arguments = setup["id"], json.loads(setup["arguments"])
        self.wrappings = wrappings(setup["wrappers"])
        self.function = unregistered(self.name)
        # Whether it is a vector environment that can be made in any size.
        if self.function:
            self.takes_size = "num_envs" in self.parameters(self.function)
        else:
            spec = gymnasium.registry.get(self.name.rpartition(":")[2])
            self.takes_size = setup["is_vector"] or (spec is not None and spec.entry_point is None)
        self.takes_size = self.takes_size and "num_envs" not in self.arguments
        self.is_vector = setup["is_vector"] or self.takes_size

    @staticmethod
    def parameters(function: Callable[..., Any]) -> list[str]:
        try:
            return list(inspect.signature(function).parameters)
        except (TypeError, ValueError):  # It is written in C.
            return []

    def make(self, size: int) -> Any:
        """An environment, or a vector environment of `size` instances if that can be chosen."""
        arguments = {"num_envs": size, **self.arguments} if self.takes_size else self.arguments
        if self.function:
            env = called(f"{self.name.partition(':')[2]}()", self.function, **arguments)
        elif self.is_vector:
            env = called("gymnasium.make_vec()", gymnasium.make_vec, self.name, **arguments)
        else:
            env = called("gymnasium.make()", gymnasium.make, self.name, **{"disable_env_checker": True, **arguments})
        for wrapping in self.wrappings:
            env = wrapping.around(env)
        return env
