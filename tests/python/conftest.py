import os

# Ranks inherit these. They talk on loopback, or on the link that scripts/run-ranks gives them.
os.environ["GLOO_SOCKET_IFNAME"] = os.environ.get("INTERFACE", "lo")
os.environ["OMP_NUM_THREADS"] = "1"
