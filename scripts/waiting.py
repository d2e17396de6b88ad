"""An environment whose steps are costly without using a core, so that one machine can stand in for a cluster."""

import time
from typing import Any

import gymnasium


class Waiting(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], seconds: float) -> None:
        super().__init__(env)
        self.seconds = seconds

    def step(self, action: Any) -> Any:
        time.sleep(self.seconds)
        return self.env.step(action)
