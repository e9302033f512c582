"""Makes docs/reference.md from the docstrings. Run it as `python -m docs.make_reference`."""

import dataclasses
import inspect
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import docstring_parser

import harness
from harness import encoders, extending, models, resamplers
from harness.core import results
from harness.parts.part import Part
from harness.search.tuning import Tuning

PAGE = Path(__file__).with_name("reference.md")
NO_DEFAULT = inspect.Parameter.empty
RESULTS = ("Attempt", "Verdict", "Status", "StackVersion", "Member", "Assessment", "Evaluation")
BASES = (Part, extending.Model, extending.Encoder, extending.ColumnEncoder, extending.Resampler)
# Members that only harness itself has a use for. The page leaves them out.
PLUMBING = {
    "Candidate": "needs label parts raw tags uses_sklearn configured keeps_table_order check choose",
    "Blend": "needs label",
    "Neutralized": "needs label",
    "Metric": "measure sign worst ranks_only",
    "Attempt": "row",
    "StackVersion": "rows",
    "Evaluation": "table",
    "Part": "keep_defaults_of",
}


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    introduction: str
    entries: dict[str, Any]  # by the name that the page shows
    is_output: bool = False  # users only read these, so their constructors and defaults aren't shown


def sections() -> list[Section]:
    """Everything that is public, in the page's order."""
    top = {name: getattr(harness, name) for name in harness.__all__}
    workspace = {"Workspace": top.pop("Workspace")}
    errors = {name: value for name, value in top.items() if issubclass(value, Exception)}
    recipes = {name: value for name, value in top.items() if name not in errors}
    outputs = {name: getattr(results, name) for name in RESULTS} | {"Tuning": Tuning}
    for_authors = {f"extending.{name}": getattr(extending, name) for name in sorted(extending.__all__)}
    return [
        Section("The workspace", "Import it from `harness`.", workspace),
        Section("Recipes and metrics", "Import these from `harness`.", recipes),
        Section("Errors and warnings", "Import these from `harness`.", errors),
        Section("Results", "A workspace's methods return these.", outputs, is_output=True),
        Section("Models", "Import `models` from `harness`. Settings are keywords.", _parts_of(models)),
        Section("Encoders", "Import `encoders` from `harness`. Settings are keywords.", _parts_of(encoders)),
        Section("Resamplers", "Import `resamplers` from `harness`. Settings are keywords.", _parts_of(resamplers)),
        Section(
            "Extending",
            "For [adding a part](extending.md). `Part` is what `Model`, `Encoder` and `Resampler` have in common.",
            {"Part": Part} | for_authors,
        ),
    ]


def _parts_of(module: ModuleType) -> dict[str, Any]:
    """Its public names, less those that the page has under `extending`."""
    prefix = module.__name__.removeprefix("harness.")
    names = sorted(set(module.__all__) - set(extending.__all__), key=str.lower)
    return {f"{prefix}.{name}": getattr(module, name) for name in names}


def is_part(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, Part)


def signature_of(value: Any) -> inspect.Signature:
    """As a caller sees it, without annotations."""
    function = value.__init__ if inspect.isclass(value) else value
    if inspect.ismethoddescriptor(function):  # a constructor of Python's own, as most errors have
        return inspect.Signature()
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    return inspect.Signature([one.replace(annotation=one.empty) for one in parameters])


def parameters_of(value: Any) -> dict[str, Any]:
    """Each parameter, setting or field that its docstring must name, with its default."""
    if dataclasses.is_dataclass(value):
        return {field.name: _default_of(field) for field in dataclasses.fields(value)}
    found = {name: one.default for name, one in signature_of(value).parameters.items()}
    if not is_part(value):
        return found
    if not value.passes_on:  # its `**settings` are the declared ones and no more
        del found["settings"]
    return {name: getattr(value, name, NO_DEFAULT) for name in value._declared()} | found


def _default_of(field: dataclasses.Field) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return NO_DEFAULT if field.default is dataclasses.MISSING else field.default


def docstring_of(value: Any) -> docstring_parser.Docstring:
    """A method that overrides another may rely on its docstring. A class needs its own."""
    text = value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)
    if dataclasses.is_dataclass(value) and text.startswith(f"{value.__name__}("):  # made up by `dataclass`
        text = ""
    return docstring_parser.parse(text or "", docstring_parser.DocstringStyle.GOOGLE)


def entries_of(value: Any) -> tuple[list[Any], list[Any]]:
    """Its docstring's entries for parameters, settings or fields; and those for other attributes."""
    entries = docstring_of(value).params
    if dataclasses.is_dataclass(value):
        return entries, []
    attributes = [entry for entry in entries if entry.args[0] == "attribute"]
    return [entry for entry in entries if entry not in attributes], attributes


def _shown_members(cls: type) -> dict[str, Any]:
    """The methods and properties that a class adds. Our parts are used through their settings alone."""
    if is_part(cls) and cls not in BASES:
        return {}
    hidden = PLUMBING.get(cls.__name__, "").split()
    names = [name for name in vars(cls) if not name.startswith("_") and name not in hidden]
    return {name: getattr(cls, name) for name in names if not hasattr(super(cls, cls), name)}


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def _table(headings: list[str], rows: list[list[str]]) -> list[str]:
    if not rows:
        return []
    lines = ["| " + " | ".join(headings) + " |", "|" + "---|" * len(headings)]
    for row in rows:
        cells = [_one_line(cell).replace("|", r"\|") for cell in row]
        lines.append("| " + " | ".join(cells) + " |")
    return ["\n".join(lines)]


def _rows(entries: list[Any], defaults: dict[str, Any]) -> list[list[str]]:
    rows = []
    for entry in entries:
        default = defaults.get(entry.arg_name, NO_DEFAULT)
        rows.append([f"`{entry.arg_name}`", "" if default is NO_DEFAULT else f"`{default!r}`", entry.description])
    return rows


def _described(value: Any, is_output: bool = False) -> list[str]:
    """The paragraphs and tables that its docstring gives."""
    docstring = docstring_of(value)
    blocks = [docstring.description.strip()] if docstring.description else []
    parameters, attributes = entries_of(value)
    rows = _rows(parameters, parameters_of(value))
    if is_output:
        blocks += _table(["field", "meaning"], [[name, meaning] for name, _, meaning in rows])
    else:
        blocks += _table(["parameter", "default", "meaning"], rows)
    if is_part(value):
        blocks += _table(["class attribute", "default", "meaning"], _rows(attributes, dict(vars(value))))
    else:
        blocks += _table(["attribute", "meaning"], [[f"`{one.arg_name}`", one.description] for one in attributes])
    for result in docstring.many_returns:
        blocks.append(f"{'Yields' if result.is_generator else 'Returns'}: {_one_line(result.description)}")
    for error in docstring.raises:
        blocks.append(f"Raises `{error.type_name}`: {_one_line(error.description)}")
    return blocks


def _entry(name: str, value: Any, is_output: bool) -> list[str]:
    blocks = [f"### {name}"]
    if inspect.isfunction(value):
        return [*blocks, f"`{name}{signature_of(value)}`", *_described(value)]
    if not inspect.isclass(value):
        return [*blocks, f"Another name for `{value}`."]
    # A record's table has its fields in order, so a signature would only repeat it.
    if not dataclasses.is_dataclass(value) and value not in BASES and parameters_of(value):
        blocks.append(f"`{name}{signature_of(value)}`")
    blocks += _described(value, is_output)
    members = _shown_members(value)
    properties = {key: one for key, one in members.items() if isinstance(one, property | cached_property)}
    blocks += _table(
        ["property", "meaning"], [[f"`{key}`", one.__doc__] for key, one in properties.items() if one.__doc__]
    )
    for key, member in members.items():
        if inspect.isfunction(member) or inspect.ismethod(member):
            blocks += [f"#### {value.__name__}.{key}", f"`{key}{signature_of(member)}`", *_described(member)]
    return blocks


def page() -> str:
    """The whole page, as Markdown."""
    links = [f"[{one.title}](#{one.title.lower().replace(' ', '-')})" for one in sections()]
    blocks = [
        "# Python reference",
        "`make reference` makes this page from the docstrings, which `help()` shows too. To change it, edit those.",
        " · ".join(links),
    ]
    for section in sections():
        blocks += [f"## {section.title}", section.introduction]
        for name, value in section.entries.items():
            blocks += _entry(name, value, section.is_output)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
