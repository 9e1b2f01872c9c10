#!/usr/bin/python3
"""Turns the files that allfold-bench --json wrote into one picture, with a row for each table."""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

Rows = list[dict[str, Any]]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
NAMES = {"mpi": "MPI", "gloo": "Gloo"}
VARIANTS = {"shared_buffers": "shared buffers", "device": "GPU", "rewrite": "input rewritten"}


def bytes_text(size: float, _position: int) -> str:
    for unit in "B", "KiB", "MiB":
        if size < 1024:
            return f"{size:g} {unit}"
        size /= 1024
    return f"{size:g} GiB"


def draw_times(times: Axes, ratios: Axes, rows: Rows) -> None:
    sizes = [row["size"] for row in rows]
    times.plot(sizes, [row["time_us"] for row in rows], "o-", color=COLOURS[0], label="allfold")
    for index, peer in enumerate(dict.fromkeys(name for row in rows for name in row["peers"])):
        own = [row for row in rows if peer in row["peers"]]
        colour = COLOURS[1 + index % (len(COLOURS) - 1)]
        name = NAMES.get(peer, peer)
        for axes, key, label in (times, "time_us", name), (ratios, "speedup", f"over {name}"):
            values = [row["peers"][peer][key] for row in own]
            axes.plot([row["size"] for row in own], values, "s-", color=colour, label=label)
    ratios.axhline(1, color="grey", linewidth=1)
    for axes, label in (times, "time of a call (µs)"), (ratios, "allfold's speed-up"):
        axes.set_xscale("log", base=2)
        axes.set_yscale("log")
        axes.set_xticks(sizes[:: 1 + len(sizes) // 8])
        axes.xaxis.set_major_formatter(FuncFormatter(bytes_text))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.set(xlabel="buffer", ylabel=label)
        axes.grid(alpha=0.3)
        if axes.get_legend_handles_labels()[1]:
            axes.legend()
    low, high = ratios.get_ylim()
    steps = (1, 2, 5) if high / low > 10 else (1, 1.5, 2, 3, 4, 6, 8)
    ticks = [step * 10.0**power for power in range(-2, 5) for step in steps]
    ratios.set_yticks([tick for tick in ticks if low <= tick <= high])


def draw_accuracy(errors: Axes, changes: Axes, rows: Rows) -> None:
    names = [NAMES.get(name, name) for name in (str(row["contender"]) for row in rows)]
    # A single rank's sum is exact.
    multiples = [row["error"] / row["least"] if row["least"] else 1 for row in rows]
    errors.set_xlabel("error, as a multiple of that of rounding the exact sum")
    shares = [100 * row["changed"] / row["count"] for row in rows]
    changes.set_xlabel("elements that change with the bucket size (%)")
    for axes, values in (errors, multiples), (changes, shares):
        axes.bar_label(axes.barh(names, values), fmt="%.3g", padding=3)
        axes.margins(x=0.1)
        axes.set_xlim(left=0)
        axes.invert_yaxis()


def read_tables(path: Path) -> list[tuple[str, Rows]]:
    """Each table's title and rows."""
    results = json.loads(path.read_bytes())
    tables: dict[str, Rows] = defaultdict(list)
    setup = [results["setup"].split(",")[0]]
    setup += [text for key, text in VARIANTS.items() if results.get(key)]
    for row in results.get("rows", []):
        if row["size"] > 0:  # A barrier has no place on the axis.
            what = f"{row['collective']}, {row['type']} {row['redop']}"
            tables[", ".join([what, *setup])].append(row)
    for row in results.get("accuracy", []):
        tables[", ".join([f"{row['type']} sum", *setup])].append(row)
    return list(tables.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("-o", "--output", required=True, type=Path, help="a .png, .svg or .pdf")
    arguments = parser.parse_args()

    tables = []
    for path in arguments.files:
        try:
            tables += read_tables(path)
        except OSError as error:
            sys.exit(f"cannot read {path}: {error.strerror}")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            sys.exit(f"{path} is not what allfold-bench --json writes: {error!r}")
    if not 0 < len(tables) <= 40:
        sys.exit(f"a picture holds 1 to 40 tables, and these files have {len(tables)}")

    figure = Figure(figsize=(11, 3.8 * len(tables)), layout="constrained")
    parts = figure.subfigures(len(tables), 1, squeeze=False)
    for (part,), (title, rows) in zip(parts, tables, strict=True):
        part.suptitle(title)
        left, right = part.subplots(1, 2)
        if "error" in rows[0]:
            draw_accuracy(left, right, rows)
        else:
            draw_times(left, right, sorted(rows, key=lambda row: row["size"]))
    try:
        figure.savefig(arguments.output)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot write {arguments.output}: {error}")


if __name__ == "__main__":
    main()
