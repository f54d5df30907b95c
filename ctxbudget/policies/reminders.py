"""When to repeat pinned text, for `repeat_pinned_every`."""

from ctxbudget.core.size import Size
from ctxbudget.core.steps import Step
from ctxbudget.policies.prompt import Prompt


class Reminders:
    """Follows the pins of a conversation, and the `tokens_since` their last copy."""

    def __init__(self) -> None:
        self._pins: dict[bytes, Size] = {}
        self.tokens_since = 0

    def add(self, prompt: Prompt, step: Step) -> None:
        """Take in the next step."""
        for message in prompt.messages[step.start : step.end] if prompt.rules.remind_every else ():
            self.tokens_since += message.size.tokens
            if pins := {piece.key: piece.size for piece in message.pieces if piece.kind == "pinned"}:
                self._pins, self.tokens_since = self._pins | pins, 0

    def due(self, prompt: Prompt) -> tuple[int, Size] | None:
        """The message after which this call should repeat the pins, and what that takes."""
        if not (self._pins and prompt.steps) or self.tokens_since < prompt.rules.remind_every:
            return None
        newest, notes = prompt.steps[-1], prompt.rules.notes
        is_programs = any(prompt.messages[index].traits.programs_calls for index in newest.indexes)
        if is_programs or any(use.is_open for use in newest.uses):  # A server's tool waits, and takes only results.
            return None
        size = Size.total(self._pins.values()).moved_to("history") + notes.history + notes.further_gap * len(self._pins)
        return (newest.end - 1, size) if prompt.messages[newest.end - 1].role in ("user", "results") else None
