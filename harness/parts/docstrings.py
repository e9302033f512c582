"""Completing a part's docstring, so that a shared setting is described once and `help` still shows it."""

import inspect
import re

# The heading and its indented lines, in a docstring whose margin has been removed.
_ARGS = re.compile(r"^Args:((?:\n {4}.*)+)", re.MULTILINE)
# One entry with its further lines, and the name in it.
_ENTRY = re.compile(r"(\n {4}(\S+):.*(?:\n {8}.*)*)")


def with_inherited_args(cls: type) -> str:
    """The class's docstring, with its bases' `Args:` entries after its own. Of two with one name, the nearer wins."""
    entries: dict[str, str] = {}
    for base in cls.__mro__:
        for section in _ARGS.findall(inspect.cleandoc(base.__doc__ or "")):
            for entry, name in _ENTRY.findall(section):
                entries.setdefault(name, entry)
    own = inspect.cleandoc(cls.__doc__ or "")
    if not entries:
        return own
    names = sorted(entries, key=lambda name: name.startswith("**"))  # further keywords go last, as in a signature
    args = "Args:" + "".join(entries[name] for name in names)
    written = _ARGS.search(own)
    if written is None:
        return f"{own}\n\n{args}"
    return own[: written.start()] + args + own[written.end() :]
