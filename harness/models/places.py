"""Per-column settings: from the names and places that a user knows to the encoded columns that a library sees."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from harness.core.errors import UserError, examples, unknown
from harness.parts.matrix import Matrix


class Places:
    """Translates one `setting`. A column is given by its name, or by its place among the candidate's own columns."""

    def __init__(self, matrix: Matrix, setting: str) -> None:
        self.matrix, self.setting, self.features = matrix, setting, matrix.features

    def _own_columns(self) -> tuple[str, ...]:
        if not self.matrix.columns:
            raise UserError(f"{self.setting} goes by place, but `keep` has another order than the table. Use names.")
        return self.matrix.columns

    def _name(self, column: Any) -> str:
        if isinstance(column, str):
            return column
        own = self._own_columns()
        if not isinstance(column, int | np.integer) or not 0 <= column < len(own):
            raise UserError(
                f"{self.setting} has {column!r}, and the candidate's {len(own)} columns are {examples(own, 8)}."
            )
        return own[column]

    def of(self, column: Any) -> list[int]:
        """The encoded columns that are made from a column, or else the one that has its name."""
        name = self._name(column)
        places = [place for place, feature in enumerate(self.features) if name in feature.sources]
        places = places or [place for place, feature in enumerate(self.features) if name == feature.name]
        if not places and name not in self.matrix.columns:  # one that has left the table needs no setting
            raise unknown(
                f"column for {self.setting} named", name, {one for feature in self.features for one in feature.sources}
            )
        return places

    def by_name(self, values: Mapping[Any, Any] | Iterable[Any]) -> dict[str, Any]:
        """From a dictionary, or from a list with a value for each of the candidate's columns."""
        if isinstance(values, Mapping):
            return {self._name(column): value for column, value in values.items()}
        values, own = list(values), self._own_columns()
        if len(values) != len(own):
            raise UserError(
                f"{self.setting} has {len(values)} values, and the candidate has {len(own)} columns: "
                f"{examples(own, 8)}. Give one for each, or a dictionary by name."
            )
        return dict(zip(own, values))

    def each(self, values: Any, default: Any) -> list[Any]:
        """A value for every encoded column: that of the column which it is made from."""
        named, found = self.by_name(values), [default] * len(self.features)
        for name, value in named.items():
            for place in self.of(name):
                sources = self.features[place].sources
                if name in sources and any(named.get(other, default) != value for other in sources):
                    raise self._cannot_keep(place, f"it mixes {examples(sources)}, whose values differ")
                found[place] = value
        return found

    def directions(self, values: Any) -> list[int]:
        """Monotone constraints. Every encoded column of a constrained one must rise with it."""
        found = [0] * len(self.features)
        for name, direction in self.by_name(values).items():
            if not direction:
                continue
            for place in self.of(name):
                feature = self.features[place]
                is_named_itself = name not in feature.sources and place not in self.matrix.code_places
                if not (feature.keeps_order or is_named_itself):
                    raise self._cannot_keep(place, f"it doesn't simply rise with {name!r}")
                found[place] = int(direction)
        return found

    def groups(self, groups: Iterable[Iterable[Any]]) -> list[list[int]]:
        """Interaction constraints. An encoded column joins the groups that hold all of its sources."""
        named = [{self._name(column) for column in group} for group in groups]
        touched = [{place for name in group for place in self.of(name)} for group in named]
        found = [
            sorted(
                place
                for place in places
                if set(self.features[place].sources) <= group or self.features[place].name in group
            )
            for group, places in zip(named, touched)
        ]
        in_no_group = set().union(*touched).difference(*found)
        if in_no_group:
            place = min(in_no_group)
            raise self._cannot_keep(place, f"it mixes {examples(self.features[place].sources)}, which share no group")
        return found

    def categories(self, columns: Iterable[Any]) -> list[int]:
        """The places to declare as categories: those that are codes anyway, and these columns of whole numbers."""
        found = set(self.matrix.code_places)
        for column in columns:
            places = self.of(column)
            untouched = [place for place in places if place in found or self.features[place].origin == 0]
            if places and not untouched:
                raise self._cannot_keep(places[0], f"it is no longer {self._name(column)!r} itself")
            for place in set(untouched) - found:
                values = self.matrix.numbers[place]
                values = values[~np.isnan(values)]
                if ((values % 1 != 0) | (values < 0) | (values >= 2**24)).any():
                    raise UserError(
                        f"{self.setting} needs small whole numbers from 0 in {self._name(column)!r}. Make it a "
                        "category with --categorical, or with encoders.Native(NAME, numbers_as_categories=True)."
                    )
                found.add(place)
        return sorted(found)

    def _cannot_keep(self, place: int, why: str) -> UserError:
        return UserError(
            f"{self.setting} can't be kept for the encoded column {self.features[place].name!r}: {why}. Leave that "
            "column as a plain number, or out of the setting."
        )
