"""Follow what stands in a conversation: instructions that hold however long ago they came."""

from collections.abc import Hashable
from typing import NamedTuple

from ctxbudget.core.message import Placed
from ctxbudget.core.standing import is_rules_file
from ctxbudget.core.steps import Step
from ctxbudget.policies import shares
from ctxbudget.policies.cuts import CutPrompt
from ctxbudget.policies.forms.sizes import keeps_rules
from ctxbudget.policies.prompt import Item, Prompt

_AN_ERROR = 100
"""Tokens. A longer result that opens or ends with the word of a failure may well be the file."""


class _Text(NamedTuple):
    """Items that stand together.

    Attributes:
        is_tools: A tool returned it, so it has only a small share.
        ends_with_task: It stands only while the request that names it is worked on.
        inside: For rules that are appended to a result, that result.
    """

    items: list[Item]
    is_tools: bool = False
    ends_with_task: bool = False
    inside: Placed | None = None


class Standing:
    """The project's rules, files that are open for reference, and those that the request names as its instructions."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._texts: dict[Hashable, _Text] = {}
        self._named: set[str] = set()

    def add(self, step: Step) -> None:
        """Take in the next step. A later copy of a text takes the place of the earlier."""
        messages = self._prompt.messages
        for placed in step.pieces:
            index, piece = placed
            if piece.rules:
                self._put(piece.rules.key, _Text([step, (index, piece.rules)], is_tools=True, inside=placed))
            elif piece.stands and not self._prompt.is_output(placed):
                self._put(piece.stands, _Text([step, placed] if step.kind == "user" else [placed]))
        if step.kind == "user":
            self._named.update(messages[step.start].files)
        elif step.kind == "model" and (block := messages[step.start - 1]).acknowledged_by(messages[step.start]):
            before = self._prompt.steps[step.place - 1]
            self._put(block.identity, _Text([before, *before.pieces]))
        for use in step.answers:
            if use.result and use.result.piece and not use.call.changes:
                self._add_read(use.call.files, use.call.subject, [use.step, (use.answered_at, use.result.piece)])
        if step.has_results and not step.uses and (command := messages[step.start]).files:
            self._add_read(command.files, command.identity, [step, *filter(self._prompt.is_output, step.pieces)])

    def _add_read(self, files: tuple[str, ...], subject: Hashable, items: list[Item]) -> None:
        has_failed = any(
            not isinstance(each, Step) and each[1].failed and each[1].size.tokens < _AN_ERROR for each in items
        )
        if not has_failed and ((is_rules := any(map(is_rules_file, files))) or self._named.intersection(files)):
            self._put(subject, _Text(items, is_tools=True, ends_with_task=not is_rules))

    def _put(self, key: Hashable, text: _Text) -> None:
        self._texts.pop(key, None)
        self._texts[key] = text

    def end_task(self) -> None:
        """Let go of the files that the last request named."""
        self._texts = {key: text for key, text in self._texts.items() if not text.ends_with_task}
        self._named = set()

    def within(self, now: CutPrompt, space: float, taken: float) -> set[Item]:
        """What stands, as far as it fits its share beside some tokens. The newest is first, and tools' text last."""
        spared, of_tools, newest_first = set[Item](), 0, reversed(self._texts.values())
        for text in sorted(newest_first, key=lambda text: text.is_tools):
            tokens = now.total(each for each in text.items if each not in spared).tokens
            fits_tools_share = not text.is_tools or of_tools + tokens <= space * shares.STANDING_FROM_TOOLS
            if _is_whole(now, text) and fits_tools_share and taken + tokens <= space * shares.STANDING:
                spared.update(text.items)
                taken, of_tools = taken + tokens, of_tools + tokens * text.is_tools
        return spared

    def lost(self, now: CutPrompt) -> frozenset[Hashable]:
        """The texts that stand, but have been cut."""
        return frozenset(key for key, text in self._texts.items() if not _is_whole(now, text))


def _is_whole(now: CutPrompt, text: _Text) -> bool:
    if text.inside and (edit := now.cuts.edits.get(text.inside)) and not keeps_rules(text.inside[1], edit.size):
        return False
    return all(now.sends(each) and each not in now.cuts.edits for each in text.items)
