"""What every recipe has."""


class Recipe:
    """Says how to make a candidate's predictions, and holds nothing that was fitted."""

    name: str | None

    @property
    def needs(self) -> tuple[str, ...]:
        """The names of the candidates that it is built on, each once."""
        return ()

    @property
    def label(self) -> str:
        """What it is called where it has no name."""
        return type(self).__name__
