import os

import pytest
from faults import PLACEMENTS
from processes import run_ranks

# Ranks inherit these. They talk on loopback, or on the link that scripts/run-ranks gives them.
os.environ["GLOO_SOCKET_IFNAME"] = os.environ.get("INTERFACE", "lo")
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(params=PLACEMENTS)
def run(request, tmp_path):
    def run(scenario, *arguments, size=3):
        return run_ranks(scenario, size, tmp_path, PLACEMENTS[request.param], *arguments)

    return run
