"""Read a conversation for the deferred tools that it has loaded, and word the answer to each load."""

import re
from collections.abc import Collection
from typing import NamedTuple

from ctxbudget.budget.writing.texts import Texts, remembered
from ctxbudget.budget.writing.tickets import arguments_of
from ctxbudget.core.steps import Step, StepReader, ToolUse
from ctxbudget.policies.catalogue import Loaded

_MOST_ASKED = 64
"""Words of one load that are looked up. Each may be a search."""
_MOST_NAMED, _LONGEST_NAME = 4, 128
"""Tools in one sentence of an answer, and characters of each. An answer may be exempt from cuts."""
_AROUND_A_STEP = 50
"""Tokens for the notes before and after a step that stays among dropped ones."""
_BYTES_PER_LOOK_UP = 1000
_WORD = re.compile(r"[^\s,\[\]\"']+")

_LOADED = "[Loaded: {}. If one is no longer among your tools, load it again.]"
_NO_ROOM = "[There was no room for: {}. Ask for fewer at a time.]"
_TOO_LARGE = "[Too large to be loaded in this conversation: {}.]"
_NOT_FOUND = "[No tool was found for: {}. Give names from the list, or other words.]"
_NOTHING = "[No tool was loaded. Give names from the list, or other words.]"
_UNLOADED = "[The tools that were loaded here have made way for others. Load them again to use them.]"


class Load(NamedTuple):
    """A call of the loader.

    Attributes:
        position: That of its result in its message.
        given: The deferred tools that it asked for and got.
        answer: What became of all that it asked for, in words.
    """

    use: ToolUse
    position: int
    given: list[str]
    answer: str


class LoadHistory:
    """Follows the calls of a conversation in order.

    Args:
        loaded: It starts empty, and ends as this request has it.
        loader, present: The name of the loader, and those of the tools that are never deferred.
        is_native: A result can load a tool by a reference, which leaves `tools` as they are.
        for_steps: The most tokens that steps may take which stay only for the sake of their tools.

    Attributes:
        references: The tools that a result loads, each with that load. The other loaded ones have to be in `tools`.
        changed_at: The index of the last message that changed `tools` or an earlier result, or 0.
    """

    def __init__(
        self, texts: Texts, loaded: Loaded, loader: str, present: Collection[str], for_steps: int, *, is_native: bool
    ) -> None:
        self._texts, self._catalogue, self._loader, self._present = texts, loaded.catalogue, loader, present
        self._for_steps, self._is_native = for_steps, is_native
        self.loaded, self.loads = loaded, list[Load]()
        self.references: dict[str, Load] = {}
        self.changed_at = 0
        self._last_uses: dict[str, ToolUse] = {}
        for step in StepReader().read(texts.request.conversation):
            if uses := [
                use for use in step.answers if use.call.name in self._catalogue.listed or use.call.name == loader
            ]:
                self._follow(step, uses)

    def answer_to(self, load: Load) -> str:
        """The words for a load's result. Natively, one with no references must not seem to load anything."""
        is_unloaded = self._is_native and load.given and not any(name in self.loaded.last_used for name in load.given)
        return _UNLOADED if is_unloaded else load.answer

    def last_uses(self) -> list[ToolUse]:
        """The calls from which alone the loaded tools would be found again: the newest, as far as there is room."""
        uses = {use: None for name, use in self._last_uses.items() if name in self.loaded.last_used}
        steps = sorted({use.step for use in uses}, key=lambda step: -step.start)
        left = self._for_steps
        kept = {step for step in steps if (left := left - self._uncuttable(step)) >= 0}
        return [use for use in uses if use.step in kept]

    def _follow(self, step: Step, uses: list[ToolUse]) -> None:
        loaded, before, asked = self.loaded, set(self.loaded.last_used), list[str]()
        loaded.begin_response()
        for use in (each for each in uses if each.call.name != self._loader):  # First, so that no load unloads them.
            self._last_uses |= dict.fromkeys(loaded.call(use.call.name), use)
        for use in uses:
            if use.call.name == self._loader and use.result and use.result.position is not None:
                self.loads.append(load := self._load(use, use.result.position))
                asked += load.given
                self._last_uses |= dict.fromkeys(load.given, use)
                if self._is_native:
                    self.references = {name: load for name in load.given if name not in before} | self.references
        if not self._is_native:
            loaded.add_siblings(asked)
        gave_up_references = self._review_references()
        appended = loaded.last_used.keys() - before - {*self.references, *loaded.chosen}
        if gave_up_references or appended or before - loaded.last_used.keys():
            self.changed_at = step.end - 1

    def _review_references(self) -> bool:
        """Forget those of unloaded tools, and say whether all had to be given up.

        The step of a reference cannot be dropped. So once such steps take too much, their tools go into the list.
        """
        usable = self.loaded.last_used.keys() - {*self.loaded.chosen}
        references = {name: load for name, load in self.references.items() if name in usable}
        is_too_much = sum(map(self._uncuttable, {load.use.step for load in references.values()})) > self._for_steps
        self.references = {} if is_too_much else references
        return is_too_much

    def _load(self, use: ToolUse, position: int) -> Load:
        words = _words_in(arguments_of(self._texts, use).get("names"))
        present = [each for each in words if each in self._present]
        words = [each for each in words if each not in self._present]
        found, unread = {each: self._named_by(each) for each in words[:_MOST_ASKED]}, words[_MOST_ASKED:]
        named = dict.fromkeys(name for names in found.values() for name in names)
        too_large = [name for name in named if not self.loaded.could_hold(name)]
        asked = [name for name in named if name not in too_large]
        # A result with references can hold no word on what did not fit, so it gives all or none.
        gives_none = self._is_native and (unread or not self.loaded.has_room_for(asked))
        given = [] if gives_none else self.loaded.use(asked)
        sentences = {
            _LOADED: present + given,
            _NO_ROOM: [name for name in asked if name not in given] + unread,
            _TOO_LARGE: too_large,
            _NOT_FOUND: [each for each, names in found.items() if not names],
        }
        answer = " ".join(sentence.format(_listed(names)) for sentence, names in sentences.items() if names)
        return Load(use, position, given, answer or _NOTHING)

    def _named_by(self, words: str) -> list[str]:
        catalogue = self._catalogue
        return remembered((catalogue, words), lambda: catalogue.named_by(words), lambda _: _BYTES_PER_LOOK_UP)

    def _uncuttable(self, step: Step) -> int:
        """The upper bound of a step that stays, whose calls' large arguments and results can still be cut."""
        whole = sum(self._texts.request.messages[index].size.upper for index in step.own)
        return _AROUND_A_STEP + whole - sum(piece.size.upper for use in step.uses for _, piece in use.pieces)


def _words_in(argument: object) -> list[str]:
    """Some models give the list as text."""
    words = map(str, argument) if isinstance(argument, list) else _WORD.findall(str(argument or ""))
    return list(dict.fromkeys(filter(None, map(str.strip, words))))


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(f"{name:.{_LONGEST_NAME}}" for name in names[:_MOST_NAMED]) + more
