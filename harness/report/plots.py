"""The report's figures. Each is a matplotlib Figure that touches no global state, so it shows in a notebook too."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from harness.core.results import Attempt
from harness.report.review import SOURCES, Review

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#8a8f98"
MOST_NAMED = 45
MOST_GROUPS = 12


class Plot(Figure):
    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def panels(self, count: int = 1) -> Any:
        axes = self.subplots(1, count)
        for one in np.atleast_1d(axes):
            one.spines[["top", "right"]].set_visible(False)
            one.tick_params(labelsize=9)
        return axes

    def finished(self) -> "Plot":
        for text in self.findobj(Text):
            text.set_parse_math(False)  # a $ in a name is a $
        return self

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png", dpi=100)
        return content.getvalue()


def _short(name: str) -> str:
    return name if len(name) <= 32 else name[:22] + "…" + name[-9:]


def _name_rows(axes: Any, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), [_short(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)


class Plots:
    def __init__(self, review: Review) -> None:
        self.review, self.metric = review, review.status.metric

    def _groups(self, attempts: list[Attempt]) -> list[tuple[list[int], dict[str, Any]]]:
        """Places and marker styles. Shape differs as well as colour."""
        styles: dict[str, dict[str, Any]] = {
            "rejected": {"color": "#555", "marker": "x", "zorder": 3},
            "accepted": {"color": BLUE, "marker": "o"},
            "accepted, since dropped": {"color": BLUE, "marker": "o", "markerfacecolor": "white"},
            "rejected, then curated in": {"color": ORANGE, "marker": "D"},
        }
        members, names = self.review.members, list(styles)
        kinds = [
            (1 if one.candidate in members else 2) if one.outcome == "accepted" else 3 * (one.candidate in members)
            for one in attempts
        ]
        common = {"linestyle": "none", "markersize": 5 if len(attempts) < 100 else 3.5}
        return [
            ([place for place, its in enumerate(kinds) if its == kind], styles[name] | common | {"label": name})
            for kind, name in enumerate(names)
            if kind in kinds
        ]

    def heat_map(self) -> Plot:
        """Spearman correlations, clustered. Members are in bold."""
        from scipy.cluster import hierarchy

        names, matrix = self.review.correlated, self.review.correlations
        order = np.arange(len(names))
        if len(names) > 2:
            distances = (1 - matrix)[np.triu_indices(len(names), 1)]
            order = hierarchy.leaves_list(hierarchy.linkage(distances, "average", optimal_ordering=True))
        matrix, names, side = (matrix[np.ix_(order, order)], [names[place] for place in order], 4 + 0.15 * len(names))
        plot = Plot(side + 1, side)
        axes = plot.panels()
        low = min(float(np.quantile(matrix, 0.1)), 0.99)  # one stray candidate shouldn't take the whole scale
        image = axes.imshow(matrix, cmap="viridis", vmin=low, vmax=1)
        plot.colorbar(image, ax=axes, shrink=0.7, label="Spearman correlation", extend="min")
        _name_rows(axes, names)
        axes.set_xticks(
            range(len(names)), [_short(name) for name in names], rotation=60, ha="right", rotation_mode="anchor"
        )
        for labels in (axes.get_xticklabels(), axes.get_yticklabels()):
            for label, name in zip(labels, names):
                label.set_fontweight("bold" if name in self.review.members else "normal")
        for (row, column), rho in np.ndenumerate(matrix) if len(names) <= 10 else ():
            colour = "black" if rho > (1 + low) / 2 else "white"
            axes.text(column, row, f"{rho:.2f}", ha="center", va="center", color=colour, fontsize=8)
        return plot.finished()

    def diversity(self) -> Plot:
        """Own score against correlation with today's stack."""
        plot, judged = Plot(9, 4.8), self.review.judged
        axes = plot.panels()
        rho = np.array([self.review.with_stack.get(one.candidate, 0.0) for one in judged])
        score = np.array([one.score for one in judged])
        for places, style in self._groups(judged):
            axes.plot(rho[places], score[places], **style)
        axes.margins(0.12)
        axes.set(xlabel="Spearman correlation with the stack", ylabel=f"own {self.metric}")
        if self.review.sign < 0:
            axes.invert_yaxis()
        spots = np.column_stack([(values - values.min()) / (np.ptp(values) or 1) for values in (rho, score)])
        named: list[int] = []
        for place in sorted(range(len(judged)), key=lambda place: judged[place].candidate not in self.review.members):
            if len(named) < 25 and not any(
                (np.abs(spots[place] - spots[other]) < (0.2, 0.05)).all() for other in named
            ):
                named.append(place)
                options = {"xytext": (0, 5), "textcoords": "offset points", "ha": "center", "fontsize": 8}
                axes.annotate(_short(judged[place].candidate), (rho[place], score[place]), **options)
        plot.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9)
        return plot.finished()

    def progress(self) -> Plot:
        """The stack's CV score over its versions."""
        plot = Plot(9, 3.2)
        axes, versions = plot.panels(), [stack for stack in self.review.versions if stack.members]
        axes.plot([one.version for one in versions], [one.score for one in versions], "o-", color=BLUE, markersize=4)
        if len(versions) <= 14:
            labels = [f"{one.version}. {_short(one.change.replace('accepted ', '+ '))}" for one in versions]
            axes.set_xticks([one.version for one in versions], labels, rotation=25, ha="right")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.set_xlabel("stack version")
        axes.set_ylabel(f"CV {self.metric}")
        return plot.finished()

    def verdicts(self) -> Plot:
        """Each gain with its 95% interval, in order of arrival."""
        judged = [one for one in self.review.judged if one.stack_before is not None] or self.review.judged
        named = len(judged) <= MOST_NAMED
        plot = Plot(9, 1.5 + 0.21 * len(judged) if named else 4.5)
        axes = plot.panels()
        gain, reach = np.array([[one.gain, 1.96 * one.gain_se] for one in judged]).T
        for places, style in self._groups(judged):
            if named:
                axes.errorbar(gain[places], places, xerr=reach[places], linewidth=1, **style)
            else:
                axes.errorbar(np.add(places, 1), gain[places], yerr=reach[places], linewidth=0.6, **style)
        (axes.axvline if named else axes.axhline)(0, color="black", linewidth=0.8)
        label = f"gain in {self.metric}"
        if np.abs(gain).max() > 30 * (typical := float(np.median(reach + np.abs(gain)))) > 0:
            (axes.set_xscale if named else axes.set_yscale)("symlog", linthresh=10 ** np.ceil(np.log10(typical)))
            (axes.xaxis if named else axes.yaxis).set_major_formatter("{x:g}")
            (axes.set_xlim if named else axes.set_ylim)(
                1.3 * min((gain - reach).min(), -typical), 1.5 * (gain + reach).max()
            )
            label += " (logarithmic away from zero)"
        if named:
            _name_rows(axes, [one.candidate for one in judged])
        axes.set(**{"xlabel": label} if named else {"xlabel": "order of arrival", "ylabel": label})
        plot.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9)
        return plot.finished()

    def sources(self) -> Plot:
        """Gains by model family, encoding and resampler, in standard errors."""
        groups = [dict(list(self.review.gains_by(source).items())[:MOST_GROUPS]) for source in SOURCES]
        plot = Plot(11, 1.4 + 0.28 * max(map(len, groups)))
        for axes, source, found in zip(plot.panels(3), SOURCES, groups):
            attempts = [one for group in found.values() for one in group]
            rows = np.repeat(np.arange(len(found)), [len(group) for group in found.values()])
            gains = np.array([one.gain / (one.gain_se or np.inf) for one in attempts])
            for places, style in self._groups(attempts):
                axes.plot(gains[places], rows[places], **style)
            _name_rows(axes, [f"{name} ({len(group)})" for name, group in found.items()] or [""])
            axes.axvline(0, color="black", linewidth=0.8)
            axes.set(title=source, xlabel="gain ÷ standard error")
        return plot.finished()

    def calibration(self) -> Plot:
        """Calibration and Lorenz curves of the stack's OOF predictions."""
        plot = Plot(9, 4)
        left, right = plot.panels(2)
        for curve in self.review.curves:
            left.plot(curve.predicted, curve.observed, "o-", markersize=3, linewidth=1)
            right.plot(curve.rows_share, curve.amount_share)
        start = min((curve.predicted.min() for curve in self.review.curves), default=0)
        left.axline((start, start), slope=1, color=GREY, linestyle=":")
        right.axline((0, 0), slope=1, color=GREY, linestyle=":")
        left.set(title="Calibration", xlabel="mean prediction in a bin", ylabel="observed mean")
        right.set(title="Lorenz curve", xlabel="share of rows, highest prediction first", ylabel="share of the target")
        if len(self.review.curves) > 1:
            right.legend(right.lines[:-1], [_short(curve.label) for curve in self.review.curves], frameon=False)
        return plot.finished()

    def folds(self) -> Plot:
        """The stack's and its members' scores by fold, and by environment where there are any."""
        stack, plot = self.review.status.stack, Plot(9, 3.6)
        members = [one for one in self.review.judged if one.candidate in self.review.members]
        panels = [("fold", [dict(enumerate(one.fold_scores)) for one in members], dict(enumerate(stack.fold_scores)))]
        sets: list[Any] = panels + [("environment", [one.environments for one in members], stack.environments)] * bool(
            stack.environments
        )
        for axes, (title, own, whole) in zip(np.atleast_1d(plot.panels(len(sets))), sets):
            for place, scores in enumerate(own):
                label = None if place else "members"
                axes.plot([scores.get(key, np.nan) for key in whole], "_", color=GREY, markersize=10, label=label)
            axes.plot(list(whole.values()), "o", color=BLUE, label="stack")
            step = -(-len(whole) // 20) or 1
            names = [_short(str(key)) for key in whole][::step]
            axes.set_xticks(range(0, len(whole), step), names, rotation=90 * (sum(map(len, names)) > 40))
            axes.set(xlabel=title, ylabel=self.metric)
        plot.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False, fontsize=9)
        return plot.finished()
