"""Which caps were reached, by whom, and what to do about each."""

from decimal import Decimal
from typing import Any

from ctxbudget.budget.caps.allowances import OF_A_CONVERSATION
from ctxbudget.reports.calls import Calls
from ctxbudget.reports.times import iso
from ctxbudget.reports.words import listed, money, name

Row = dict[str, Any]
_MOST_NAMED = 3


def reached(calls: Calls) -> list[Row]:
    """A row for each cap, owner and period, as it stood at its last refusal. Those that refused most come first."""
    table, rows = calls.table, []
    parts = calls.by_kind(lambda kind: kind.cap and (kind.cap.name, kind.cap.owner, kind.cap.resets))
    for part in parts.values():
        last = table.kinds[table.columns["kind"][part.rows[-1]]].cap
        assert last, "Only calls that reached a cap are in a part."
        counts = {"refused": part.count("refused"), "would_refuse": part.count("would_refuse")}
        times = {"since": iso(table.columns["time"][part.rows[0]]), "until": iso(table.columns["time"][part.rows[-1]])}
        rows.append({**last._asdict(), "owner": dict(last.owner), **counts, **times})
    return sorted(rows, key=lambda row: (-row["refused"] - row["would_refuse"], row["since"]))


def whose(owner: dict[str, str | None]) -> str:
    """An allowance's owner in words."""
    tags = (f"{name(tag)} {name(value)}" if value is not None else f"no {name(tag)}" for tag, value in owner.items())
    return ", ".join(tags) or "all calls"


def amount(row: Row, key: str) -> str:
    """The `limit` of a row, or what is `spent`, in its unit."""
    return money(row[key]) if row["unit"] == "cost" else f"{Decimal(row[key]):,.0f}"


def resets(time: str | None) -> str:
    """The minute of a reset."""
    return name(time[:16].replace("T", " ")) if time else "never"


def in_words(rows: list[Row]) -> str:
    """The rows of one cap, within a sentence."""
    owners, first = list(dict.fromkeys(whose(row["owner"]) for row in rows)), max(rows, key=lambda row: row["until"])
    cap = f"the cap on {name(first['name'])}"
    if len(owners) > 1:
        more = [f"{len(owners) - _MOST_NAMED:,} more"] * (len(owners) > _MOST_NAMED)
        return f"{cap}, for {listed([*owners[:_MOST_NAMED], *more])}"
    reset = f"resets at {resets(first['resets'])} UTC" if first["resets"] else "never resets"
    return f"{cap}, for {owners[0]} ({amount(first, 'spent')} of {amount(first, 'limit')} used; it {reset})"


def remedy(row: Row) -> str:
    """What to do about the cap of a row."""
    owner = row["owner"]
    per = next((tag for tag in owner if f"{row['name']} ".startswith(f"{row['unit']} per {tag} ")), None)
    chosen = f" --tag {name(per)}=VALUE" if per else ""
    correct = f"If the count is wrong, correct it with `ctxbudget spend{chosen} --reset` or `--credit`."
    if per is None:
        return f"All calls share this cap. Raise it, or add one per tenant so that none can use it up alone. {correct}"
    if per in OF_A_CONVERSATION:
        return f"A new {per} has its own allowance. Raise the cap if they are meant to run this long."
    if owner[per] is None:
        return f"Calls with no {name(per)} share one allowance. Give each call its {name(per)}, or raise the cap."
    return f"To give one {name(per)} more, add a cap under `tags.{name(per)}`. {correct}"
