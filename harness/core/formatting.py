"""Figures and tables as people read them."""

from html import escape


def figure(value: float | None, sign: str = "") -> str:
    if value is None:
        return ""
    return f"{value:{sign}.5f}" if abs(value) < 10 else f"{value:{sign},.2f}"


def plus_minus(value: float | None, error: float | None) -> str:
    return "" if value is None else f"{figure(value, '+')} ± {figure(error)}"


def html_table(rows: list[dict[str, str]]) -> str:
    if not rows:
        return ""
    head = "".join(f"<th>{escape(name)}</th>" for name in rows[0])
    body = "".join("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row.values()) + "</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
