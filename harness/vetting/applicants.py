"""Making an applicant of a recipe, whatever its kind."""

from collections.abc import Sequence
from dataclasses import replace

from harness.prediction.kinds import kind_that_builds
from harness.prediction.node import Applicant, Node
from harness.recipes.loading import Named
from harness.recipes.source import source_or_summary
from harness.session.workshop import Workshop
from harness.storage.artifacts import SOURCE


def applicant_for(named: Named, inputs: Sequence[Node], workshop: Workshop) -> Applicant:
    """`inputs` has a node for each of the recipe's `needs`."""
    kind = kind_that_builds(named.recipe)
    applicant = kind.build(named.recipe, inputs, workshop)
    describe(applicant, named.name, kind, inputs, named.tries)
    applicant.files[SOURCE] = source_or_summary(named)
    return applicant


def describe(applicant: Applicant, name: str, kind: type[Node], inputs: Sequence[Node], tries: int) -> None:
    """Fills in what every kind records alike. The inputs' marks pass on to it."""
    attempt = applicant.attempt
    applicant.attempt = replace(
        attempt,
        candidate=name,
        origin=kind.kind,
        inputs=[one.run_id for one in inputs],
        tries=max(attempt.tries, tries),
        marks=sorted({*attempt.marks, *(mark for one in inputs for mark in one.attempt.marks)}),
    )
