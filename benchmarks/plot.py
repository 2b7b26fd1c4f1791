"""Draws plots from the file that a benchmark wrote with --figures."""

import argparse
import json
import statistics
from collections.abc import Iterator
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.peers import targets as peers
from benchmarks.scale import targets as scale

OURS, THEIRS, MISSED = "#1f6fb2", "#a6a6a6", "#d1603d"
# Text stays text and ids are not random, so that the same figures give the same small file.
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "trainshed",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "ytick.left": False,
}
LABELS = {
    "start:trainshed": "trainshed",
    "start:job": "Indexed Job",
    "step:trainshed-every-step": "trainshed",
    "step:plain": "Plain DDP",
    "kill:transformers": "trainshed, Transformers",
    "kill:transformers-torchrun": "torchrun, Transformers",
    "kill:lightning": "trainshed, Lightning",
    "kill:lightning-torchrun": "torchrun, Lightning",
    "kill:trainshed": "trainshed, the script",
    "kill:trainshed-reporting": "trainshed, report()",
    "kill:torchrun": "torchrun",
    "kill:job-restarting": "Indexed Job",
    "kill:ray": "Ray Train",
    "vanish:trainshed-spare": "Deleted, with a spare",
    "vanish:trainshed": "Deleted, no spare",
    "vanish:job": "Deleted, Indexed Job",
    "evict:trainshed-reporting": "Evicted",
    "cut:trainshed-spread": "Node cut off",
}
# Each plot's name, the kinds of case in it, and their figure.
COMPARISONS = (
    ("start", ("start",), peers.FIRST_STEP),
    ("step", ("step",), peers.STEP),
    ("kill", ("kill",), peers.SECONDS),
    ("goodput", ("kill",), peers.GOODPUT),
    ("pod-loss", ("vanish", "evict", "cut"), peers.SECONDS),
)


def draw_peers(figures: peers.Figures) -> Iterator[tuple[str, Figure]]:
    for name, kinds, what in COMPARISONS:
        cases = [case for case in LABELS if case.partition(":")[0] in kinds]
        found = {
            (case, size): values
            for case in cases
            for size in peers.SIZES
            if (values := figures.get(f"{case}:{size}", {}).get(what))
        }
        if found:
            yield name, _compare(found, what)
    if agents := figures.get("step:trainshed-every-step:2"):
        yield "agent", _draw_agents(agents)


def draw_scale(figures: dict[str, dict[str, float]]) -> Iterator[tuple[str, Figure]]:
    if shares := scale.shares(figures):
        figure, [axes] = _panels(list(shares), 1)
        colours = [OURS if share <= 1 else MISSED for share in shares.values()]
        # One far miss must not flatten the rest, so a long bar is cut and its label tells.
        bars = axes.barh(
            range(len(shares)), [min(share, 2) for share in shares.values()], color=colours
        )
        axes.bar_label(bars, [f"{share:.0%}" for share in shares.values()], padding=3)
        axes.axvline(1, color="black", linestyle="--", linewidth=1)
        axes.set_xticks([0, 0.5, 1, 1.5, 2], ["0", "50%", "target", "150%", "200%+"])
        axes.set_xlabel("measured, as a share of the most allowed")
        yield "scale", figure


def _compare(found: dict[tuple[str, int], list[float]], what: str) -> Figure:
    cases = list(dict.fromkeys(case for case, _ in found))
    sizes = sorted({size for _, size in found})
    figure, panels = _panels([LABELS[case] for case in cases], len(sizes))
    for (case, size), values in found.items():
        colour = OURS if ":trainshed" in case else THEIRS
        _bar(panels[sizes.index(size)], cases.index(case), values, colour)
    longest = max(map(max, found.values()))
    for axes, size in zip(panels, sizes, strict=True):
        axes.set(title=f"{size} workers", xlabel=what, xlim=(0, 1.05 * longest))
    return figure


def _draw_agents(samples: peers.Samples) -> Figure:
    figure, (cpu, memory) = _panels(list(peers.AGENTS), 2)
    for axes, names, most, unit in (
        (cpu, peers.AGENT_CPU, peers.MOST_AGENT_CPU, "% of a core"),
        (memory, peers.AGENT_MEMORY, peers.MOST_AGENT_MEMORY, "MiB"),
    ):
        for row, what in enumerate(names.values()):
            _bar(
                axes,
                row,
                samples[what],
                MISSED if statistics.median(samples[what]) > most else OURS,
            )
        axes.axvline(most, color="black", linestyle="--", linewidth=1)
        axes.set_xlabel(f"{unit} (dashed: the target)")
    return figure


def _panels(rows: list[str], count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(7.5, 0.8 + 0.27 * len(rows)), layout="constrained")
    [panels] = figure.subplots(1, count, sharey=True, squeeze=False)
    panels[0].set_yticks(range(len(rows)), rows)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    return figure, list(panels)


def _bar(axes: Axes, row: int, values: list[float], colour: str) -> None:
    """The median, with a line from the least value to the greatest."""
    axes.barh(row, statistics.median(values), height=0.7, color=colour)
    axes.plot([min(values), max(values)], [row, row], "|-", color="black", linewidth=1)


def main() -> None:
    benchmarks = {"peers": draw_peers, "scale": draw_scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("figures", type=Path, metavar="FILE")
    parser.add_argument("--into", type=Path, required=True, metavar="DIR")
    options = parser.parse_args()
    try:
        figures = json.loads(options.figures.read_text())
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.figures}: {error}")
    with matplotlib.rc_context(STYLE):
        if not (plots := dict(benchmarks[options.benchmark](figures))):
            parser.error(f"{options.figures} has no figure of the {options.benchmark} benchmark")
        options.into.mkdir(parents=True, exist_ok=True)
        for name, figure in plots.items():
            path = options.into / f"{name}.svg"
            figure.savefig(path, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
            print(path)


if __name__ == "__main__":
    main()
