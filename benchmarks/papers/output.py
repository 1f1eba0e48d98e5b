"""Prints tables to stdout, and saves figures in docs/figures."""

from pathlib import Path

from matplotlib.figure import Figure

FIGURES = Path(__file__).parents[2] / "docs" / "figures"
BATCH, ONLINE, BASELINE = "#0072b2", "#d55e00", "#666666"


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in header, ["---"] * len(header), *rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def create_figure(rows, columns, size, **options):
    figure = Figure(size, layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def save_figure(figure, name):
    figure.savefig(FIGURES / f"{name}.png", dpi=100, metadata={"Software": None})
