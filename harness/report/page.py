"""The report as one HTML page, with its figures inside it."""

import base64
import io
import warnings
from itertools import product
from pathlib import Path

import jinja2
import matplotlib

from harness.report.plots import Plot, Plots
from harness.report.review import SOURCES, Review

MOST_SUGGESTIONS = 12
# Always on offer, beside whatever has been tried.
_KNOWN = {
    "family": ("LightGBM", "XGBoost", "CatBoost", "ExtraTrees", "EmbeddingNetwork", "RGF"),
    "encoding": ("Native", "OneHot", "Target"),
    "resampler": ("none",),
}


def untried(review: Review) -> tuple[list[dict[str, str]], int]:
    """The most promising combinations that no candidate has, and how many there are in all.

    A part's promise is its best gain in standard errors; one that was never tried counts as borderline.
    """
    trained = [one for one in review.judged if one.encoding]
    promise = []
    for source in SOURCES:
        best = dict.fromkeys(
            _KNOWN[source] + (("ClassWeights", "Sandwich") if source == "resampler" and review.binary else ()), 1.0
        )
        for name in {getattr(one, source) for one in trained}:
            best[name] = max(min(one.gain / (one.gain_se or 1), 3) for one in trained if getattr(one, source) == name)
        promise.append(best)
    tried = {tuple(getattr(one, source) for source in SOURCES) for one in trained}
    left = sorted(
        set(product(*promise)) - tried, key=lambda names: (-sum(map(dict.__getitem__, promise, names)), names)
    )
    return [dict(zip(SOURCES, names)) for names in left[:MOST_SUGGESTIONS]], len(left)


def _discovery(name: str, review: Review) -> dict[str, str]:
    finders = [one.candidate for one in review.status.attempts if name in one.discovered]
    return {"feature": name, "found by": ", ".join(finders[:4]) + (", …" if len(finders) > 4 else "")}


def _address(plot: Plot) -> str:
    """As an image, an SVG can run no script. Its text stays text, so any alphabet shows."""
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        plot.savefig(content, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()


def page(plots: Plots) -> str:
    review = plots.review
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
    suggestions, count = untried(review)
    return template.render(
        review=review,
        status=review.status,
        picture=lambda name: _address(getattr(plots, name)()),
        attempts=[one.row() | {"why": one.reason} for one in review.status.attempts],
        discovered=[_discovery(name, review) for name in review.status.discovered],
        suggestions=suggestions,
        untried=count,
    )
