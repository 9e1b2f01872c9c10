#!/usr/bin/python3
"""Draws the main pictures of docs/performance.md from the files that scripts/figures has saved."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter
from plot import COLOURS, bytes_text

Curve = dict[int, float]  # A speed-up for each size.
TABLE_SIZES = [8, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 32 << 20, 256 << 20]


def read_all(folder: Path, pattern: str) -> Iterator[tuple[Path, Any]]:
    for path in sorted(folder.glob(pattern)):
        yield path, json.loads(path.read_bytes())


def speed_ups(folder: Path) -> dict[str, dict[str, Curve]]:
    """By collective and by contender: the speed-up over the fastest MPI at each size.

    The files are named host-MPI-BUFFERS-RUN.json. Each ratio is from within one run, since the
    speed between the cores changes. The runs of one MPI give a median, and the least of the MPIs'
    medians counts.
    """
    ratios: dict[tuple[str, str, int, str], list[float]] = defaultdict(list)
    for path, results in read_all(folder, "host-*.json"):
        mpi, buffers = path.stem.split("-")[1:3]
        for row in results["rows"]:
            theirs = row["peers"]["mpi"]["time_us"]
            for contender, timed in (buffers, row), ("floor", row["peers"]["floor"]):
                key = row["collective"], contender, row["size"], mpi
                ratios[key].append(theirs / timed["time_us"])
    curves: dict[str, dict[str, Curve]] = defaultdict(lambda: defaultdict(dict))
    for (collective, contender, size, _), runs in ratios.items():
        curve = curves[collective][contender]
        curve[size] = min(curve.get(size, float("inf")), median(runs))
    return curves


def draw_host(folder: Path, output: Path) -> None:
    curves = speed_ups(folder)
    figure = Figure(figsize=(12, 5.6), layout="constrained")
    figure.suptitle("Speed-up over the fastest MPI at each size: 2 ranks of one host, float32")
    panels = figure.subplots(2, 4, sharex=True, sharey=True).flatten()
    styles = {
        "ordinary": ("allfold", "o-", COLOURS[0]),
        "shared": ("allfold, in shared buffers", "s-", COLOURS[1]),
        "floor": ("the floor", "--", "grey"),
    }
    for axes, (collective, contenders) in zip(panels, curves.items(), strict=True):
        for contender, (label, style, colour) in styles.items():
            points = sorted(contenders[contender].items())
            axes.plot(*zip(*points, strict=True), style, color=colour, label=label, markersize=4)
        axes.axhline(1, color="black", linewidth=1)
        axes.set_xscale("log", base=2)
        axes.set_yscale("log")
        axes.set(title=collective, xticks=[8, 16 << 10, 32 << 20], yticks=[0.7, 1, 1.5, 2, 3, 5])
        axes.xaxis.set_major_formatter(FuncFormatter(bytes_text))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    panels[-1].legend(fontsize="small")
    figure.savefig(output)

    for contender in styles:
        print(f"\n{contender}")
        for collective, contenders in curves.items():
            curve = contenders[contender]
            cells = [*map(curve.__getitem__, TABLE_SIZES), geometric_mean(curve.values())]
            print(f"| {collective} |", *(f"{cell:.2f} |" for cell in cells))


def draw_scaling(folder: Path, output: Path) -> None:
    rows: dict[tuple[str, int], dict[int, Any]] = defaultdict(dict)
    for _, results in read_all(folder, "simulated-*.json"):
        for row in results["rows"]:
            rows[row["collective"], row["size"]][len(results["cluster"]["hosts"])] = row
    collectives = list(dict.fromkeys(collective for collective, _ in rows))
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    figure.suptitle("Simulated, at 10 Gbit/s: allfold (solid) and the best textbook algorithm")
    panels = figure.subplots(1, len(collectives), sharey=True, squeeze=False)[0]
    for (collective, size), by_hosts in rows.items():
        axes = panels[collectives.index(collective)]
        hosts = sorted(by_hosts)
        colour = COLOURS[len(axes.lines) // 2]
        ours = [by_hosts[count]["time_us"] for count in hosts]
        theirs = [by_hosts[count]["peers"]["textbook"]["time_us"] for count in hosts]
        axes.loglog(hosts, ours, "o-", color=colour, label=bytes_text(size, 0), markersize=4)
        axes.loglog(hosts, theirs, "--", color=colour)
        axes.set(title=collective, xlabel="hosts", xticks=hosts, xticklabels=hosts)
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("time of a call (µs)")
    panels[-1].legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(output)


def main() -> None:
    pictures = {"host": draw_host, "scaling": draw_scaling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", choices=pictures)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", required=True, type=Path)
    arguments = parser.parse_args()
    pictures[arguments.picture](arguments.folder, arguments.output)


if __name__ == "__main__":
    main()
