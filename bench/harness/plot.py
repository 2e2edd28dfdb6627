"""Slowdown against local share."""

from pathlib import Path

from .figures import Result


def write_plot(path: Path, results: list[Result]) -> None:
    lines: dict[str, dict[int, float]] = {}
    for row in (row for result in results for row in result.rows()):
        if row.first.point:
            name, percent = row.first.point
            lines.setdefault(name, {})[percent] = row.score
    if not lines:
        path.unlink(missing_ok=True)
        return

    # Loaded late: a child's peak memory, as the kernel reports it, is at least its parent's.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="tight")
    axes = figure.subplots()
    for name, points in lines.items():
        axes.plot(list(points), list(points.values()), marker="o", label=name)
    axes.set(xlabel="Share of the data that is local", ylabel="Time against native", yscale="log")
    axes.xaxis.set_major_formatter("{x:g}%")
    axes.yaxis.set_major_formatter("{x:g}×")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path)
