"""The commands that read one saved request."""

import argparse
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from ctxbudget.budget.fitting.fit import plan as make_plan
from ctxbudget.budget.fitting.limits import limits_for, with_reply_limit
from ctxbudget.cli.batch import plan_batch
from ctxbudget.cli.output import as_json, bar, complain, say, show, show_diff, write
from ctxbudget.cli.saved import load_batch, load_request
from ctxbudget.config.budget import Budget
from ctxbudget.core.count import Count
from ctxbudget.core.errors import BudgetExceeded
from ctxbudget.core.money import dollars
from ctxbudget.core.notes import counted
from ctxbudget.core.parts import Tool
from ctxbudget.counters.head import sizes_by_server, sizes_by_tool
from ctxbudget.counters.local import CountedRequest
from ctxbudget.ledger.plan import Plan
from ctxbudget.reports import words
from ctxbudget.reports.outline import Table
from ctxbudget.reports.simulate import simulate
from ctxbudget.reports.words import money, percent

_INCOMPLETE = "The server holds more of this conversation, which is not counted here."


def _load(arguments: argparse.Namespace, budget: Budget | None) -> CountedRequest:
    return load_request(arguments.request, arguments.api, arguments.model, budget)


def _heading(request: CountedRequest) -> None:
    say(f"{request.model or 'No model named'} ({request.fmt.api})", "bold")
    if not request.count.complete:
        say(_INCOMPLETE)


def _show_shares(heading: str, sizes: Iterable[tuple[str, int]], total: int) -> None:
    rows = [[label, f"{n:,}", percent(n / max(total, 1)), bar(n, total)] for label, n in sizes]
    show(Table([heading, "tokens", "share", ""], rows))


def _show_tools(tools: list[tuple[Tool, int]], total: int) -> None:
    rows = [(words.name(tool.name) + " (deferred)" * tool.deferred, tokens) for tool, tokens in tools]
    if (rest := total - sum(tokens for _, tokens in tools)) > 0:
        rows.append(("(tool prompt, schema, loaded tools)", rest))
    _show_shares("tool", rows, total)
    say(f"{counted(len(tools), 'tool')}, in a section of {total:,} tokens.")
    if servers := sizes_by_server(tools):
        _show_shares("server", ((words.name(server), tokens) for server, tokens in servers), total)
        if not any(tool.deferred for tool, _ in tools):
            say("With `defer_tools = true`, the model sees only their names until it loads them.")


def count(arguments: argparse.Namespace) -> int:
    """Count a request by section, or by tool."""
    request = _load(arguments, arguments.budget and Budget.load(arguments.budget))
    size = request.count
    tools = sizes_by_tool(request.counter, request.settings) if arguments.by == "tool" else None
    if arguments.json:
        listed = [{"name": tool.name, "tokens": tokens, "deferred": tool.deferred} for tool, tokens in tools or ()]
        by_tool = {} if tools is None else {"tools": listed, "servers": dict(sizes_by_server(tools))}
        print(as_json({"api": request.fmt.api, "model": request.model, **asdict(size), **by_tool}), end="")
        return 0
    _heading(request)
    if tools is not None:
        _show_tools(tools, size.sections["tools"])
        return 0
    _show_shares("section", size.sections.items(), size.tokens)
    say(f"{size.tokens:,} tokens, at most {size.upper:,}.")
    return 0


def _sections(before: Count, after: Count | None, ceilings: dict[str, int], room: int) -> Table:
    shown = after or before
    rows = []
    for name, requested in before.sections.items():
        held, limit = shown.sections[name], ceilings.get(name)
        shared = "history" in ceilings and "tool_results" not in ceilings
        label = "-" if limit is None else f"{limit:,}"
        if shared and name == "history":
            held += shown.sections["tool_results"]
        elif shared and name == "tool_results":
            label, limit = "in history", ceilings["history"]
        rows.append(
            [name, f"{requested:,}", f"{after.sections[name]:,}" if after else "-", label, bar(held, limit or room)]
        )
    for name, size in (("total", "tokens"), ("at most", "upper")):
        sent = f"{getattr(after, size):,}" if after else "-"
        rows.append([name, f"{getattr(before, size):,}", sent, f"{room:,}", bar(getattr(shown, size), room)])
    return Table(["section", "requested", "sent", "limit", ""], rows)


def _refusal(error: BudgetExceeded | None) -> dict[str, Any] | None:
    names = ("section", "tokens", "limit", "cause", "remedy")
    return {name: getattr(error, name) for name in names} if error else None


def _describe(made: Plan) -> None:
    show(_sections(made.before, made.after, made.budget.ceilings_for(made.model, made.room), made.room))
    if made.budget.mode == "observe":
        say(
            "Observe mode: the request goes out as it is. "
            + (f"It would be refused: {made.refusal}" if made.refusal else "")
        )
    if made.cuts:
        rows = [
            [cut.section, cut.action, cut.reason, "this call" if cut.new else "earlier",
             f"{cut.count:,}", f"{cut.tokens:,}", "-" if cut.section == "tools" else f"{cut.first} to {cut.last}"]
            for cut in made.cuts
        ]  # fmt: skip
        show(Table(["cut", "action", "reason", "made", "items", "tokens", "messages"], rows, labels=4))
    elif not made.refusal:
        say("Nothing needs cutting.")
    if made.loaded_tools:
        say(f"Loaded tools: {', '.join(map(words.name, made.loaded_tools))}.")
    if forecast := made.cost:
        say(f"Cost: {money(forecast.expected)} expected, {money(forecast.worst)} at worst.")
        if forecast.crosses_cliff:
            say(f"The prompt is past the model's price cliff at {forecast.price_cliff:,} tokens.")


def plan(arguments: argparse.Namespace) -> int:
    """Check a request against a budget, and show what would be cut."""
    budget = Budget.load(arguments.budget)
    if batch := load_batch(arguments.request):
        return plan_batch(batch, budget, arguments)
    request = _load(arguments, budget)
    common = {"api": request.fmt.api, "model": request.model, "mode": budget.mode, "before": asdict(request.count)}
    try:
        made = make_plan(request.body, budget, request.fmt.api, request.model)
    except BudgetExceeded as error:
        room = limits_for(with_reply_limit(request, budget), budget).room
        if arguments.json:
            nothing: dict[str, Any] = {"after": None, "cuts": [], "cost": None}
            print(as_json({**common, "room": room, **nothing, "refusal": _refusal(error)}), end="")
        else:
            _heading(request)
            show(_sections(request.count, None, budget.ceilings_for(request.model, room), room))
        complain(f"Refused: {error}")
        return 1
    if arguments.output:
        write(arguments.output, as_json(made.request), (arguments.request, arguments.budget))
    if arguments.json:
        cost = made.cost and {
            **asdict(made.cost),
            "expected": dollars(made.cost.expected),
            "worst": dollars(made.cost.worst),
        }
        decided = {"room": made.room, "after": asdict(made.after), "cuts": list(map(asdict, made.cuts)), "cost": cost}
        diff = {"diff": made.diff()} if arguments.diff else {}
        print(as_json({**common, **decided, **diff, "refusal": _refusal(made.refusal)}), end="")
    else:
        _heading(request)
        _describe(made)
        if arguments.diff and made.cuts:
            say()
            show_diff(made.diff())
    return 0


def replay(arguments: argparse.Namespace) -> int:
    """Simulate a saved conversation's bill: untrimmed, in a sliding window, under a budget, and with summaries."""
    budget = Budget.load(arguments.budget)
    request = _load(arguments, budget)
    calls, runs = simulate(request.body, budget, request.fmt.api, request.model)
    if arguments.json:
        print(
            as_json({"simulation": True, "model": request.model, "calls": calls, "runs": list(map(asdict, runs))}),
            end="",
        )
        return 0
    _heading(request)
    columns = ["way", "tokens sent", "largest", "over room", "refused", "no caching", "cached", "with caching"]
    rows = [
        [run.name, f"{run.sent:,}", f"{run.largest:,}", f"{run.over_room:,}", f"{run.refused:,}", money(run.dollars),
         percent(run.cached / run.sent if run.sent else None), money(run.dollars_cached)]
        for run in runs
    ]  # fmt: skip
    show(Table(columns, rows))
    say(
        f"A simulation of {counted(calls, 'call')}, from local counts and the provider's documented cache rules. "
        "It assumes the same replies each way, and that the cache never expires between calls. "
        "Summaries are priced on `summary_model`, or else on this model, with no reasoning."
    )
    return 0
