"""For scikit-build-core: a wheel requires the version of torch that it is built against."""

from collections.abc import Mapping
from importlib import metadata
from typing import Any


class Provider:
    _is_for_sources = False

    def build_state(self, state: str) -> None:
        self._is_for_sources = state == "sdist"

    def dynamic_wheel(self, _settings: Mapping[str, Any]) -> dict[str, bool]:
        return {"dependencies": True}

    def dynamic_metadata(
        self, _settings: Mapping[str, Any], _project: Mapping[str, Any]
    ) -> dict[str, list[str]]:
        torch = next(iter(metadata.distributions(name="torch")), None)
        if self._is_for_sources or torch is None:  # Without torch, CMake says what to do.
            return {"dependencies": ["torch>=2.7"]}
        # Without its label, the version stands for the builds for CPUs and for CUDA alike.
        return {"dependencies": [f"torch=={torch.version.partition('+')[0]}"]}
