"""Build a prompt and its working set from a conversation, one step at a time. Nothing here knows of cuts."""

from ctxbudget.core.authorship import NOT_A_QUESTION
from ctxbudget.core.conversation import Conversation, Expiry
from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.core.steps import Step
from ctxbudget.policies.forms.sizes import least_size
from ctxbudget.policies.prompt import Prompt, chunks_in
from ctxbudget.policies.rules import Rules
from ctxbudget.policies.working_set import WorkingSet


class Intake:
    """Adds steps to a prompt.

    Args:
        head: The size of all that stands before the messages.

    Attributes:
        growth: All that has been added to any size. It never falls, so it bounds how much a cut prompt has grown.
    """

    def __init__(self, rules: Rules, head: Size) -> None:
        self.prompt = Prompt(rules, head + rules.for_moving)
        self.work = WorkingSet(self.prompt)
        self.growth = self.prompt.fixed
        self._patterns: set[bytes] = set()  # Of the captions and reminders so far.
        self._unanswered: dict[str, list[Placed]] = {"user": [], "model": []}  # Chunks, by their kind of step.

    def add(self, step: Step, conversation: Conversation) -> list[Placed]:
        """Take in the next step, and give the fresh chunks that it makes old."""
        prompt, work = self.prompt, self.work
        prompt.messages += conversation.messages[prompt.position : step.end]
        if step.kind != "fixed":
            prompt.steps.append(step)
            prompt.sizes.append(NOTHING)
        if step.start in prompt.rules.moving:  # Its size has been counted from the start.
            step.locked = True
            prompt.protected.update(each for placed in step.pieces for each in (placed, *chunks_in(placed)))
            return []
        rules, uses = prompt.rules, [((use.called_at, use.call.position), use) for use in (*step.uses, *step.answers)]
        protected = [use for at, use in uses if use.call.name in rules.protected_tools or at in rules.protected_calls]
        step.locked |= bool(protected) or any(at in rules.locked_calls for at, _ in uses)
        appearance, answered = prompt.messages[step.start].appearance, []
        if step.kind == "model":
            answered = self._settle("model")
            work.add_response(step)
        elif step.kind == "user" and (
            appearance not in NOT_A_QUESTION or (appearance == "reminder" and not work.request)
        ):
            answered = self._settle("user") if work.responses else []
            work.add_question(step)
        never_cut = {placed for use in protected for placed in use.pieces}
        for index in step.indexes:
            message = prompt.messages[index]
            self._grow(index, message.size)
            if step.locked or message.role in ("system", "fixed"):
                work.uncuttable += message.core
            for piece in message.pieces:
                if (index, piece) in never_cut or (message.role == "system" and piece.kind != "chunk"):
                    self._protect((index, piece))
                else:
                    self._add_piece((index, piece), step, conversation)
        work.standing.add(step)
        for index in step.indexes if conversation.expiries else ():
            for expiry in conversation.expiries.get(index, ()):
                self._expire(expiry, conversation)
        return answered

    def _protect(self, placed: Placed) -> None:
        for each in (placed, *chunks_in(placed)):
            self.prompt.protected.add(each)
            self.work.uncuttable += each[1].size

    def _add_piece(self, placed: Placed, step: Step, conversation: Conversation) -> None:
        prompt, (index, piece) = self.prompt, placed
        for chunk in chunks_in(placed) or ([placed] if piece.section == "retrieval" else []):
            self._add_chunk(chunk, step)
        if prompt.steps and prompt.messages[index].role in ("system", "fixed"):
            prompt.fixed_pieces.append(placed)
        is_beside_a_result = piece.kind == "words" and step.kind == "model" and not conversation.is_tool_output(index)
        if piece.kind in ("pinned", "memory") or (piece.stands and is_beside_a_result):
            prompt.outlives_step.add(placed)
        elif piece.kind == "words" and piece.key and piece.key not in self._patterns:
            self._patterns.add(piece.key)  # A caption or a reminder outlives its step the first time that it comes.
            prompt.outlives_step.add(placed)
        elif is_beside_a_result and not piece.key:  # The person wrote it.
            self.work.add_words(placed)
            prompt.outlives_step.add(placed)

    def _add_chunk(self, placed: Placed, step: Step) -> None:
        """The chunks of the system prompt are fresh for good. One that is smaller than its note is never cut."""
        prompt, least = self.prompt, least_size(placed[1], self.prompt.rules.notes)[1]
        if least.tokens <= placed[1].size.tokens:
            prompt.piece_sizes[placed], prompt.fresh[placed] = least, placed[1].size - least
            self._grow(placed[0], -prompt.fresh[placed])
            if prompt.steps:
                self._unanswered["model" if step.kind == "model" else "user"].append(placed)

    def _settle(self, kind: str) -> list[Placed]:
        """Count in full the chunks of one kind of step, which have now been answered."""
        prompt, chunks, self._unanswered[kind] = self.prompt, self._unanswered[kind], []
        chunks = [each for each in chunks if each in prompt.fresh]
        for placed in chunks:
            del prompt.piece_sizes[placed]
            self._grow(placed[0], prompt.fresh.pop(placed))
        return chunks

    def _expire(self, expiry: Expiry, conversation: Conversation) -> None:
        """Apply a change that the conversation itself brings about."""
        prompt, index, piece, change = self.prompt, expiry.message, expiry.piece, expiry.change
        if piece:
            # The prompt may have an earlier reading of that message, from before a cache breakpoint was moved.
            piece = prompt.messages[index].pieces[conversation.messages[index].pieces.index(piece)]
            prompt.piece_sizes[index, piece] = piece.size + change
            self.growth += piece.size + change
            if piece.kind == "pinned":
                prompt.outlives_step.discard((index, piece))
        else:
            prompt.expired.add(index)
        if expiry.hidden:
            message = prompt.messages[index]
            self.work.uncuttable -= Size.total([message.core, *(p.size for p in message.pieces if p.kind != "chunk")])
            change += Size.total([prompt.fresh.pop((index, each), NOTHING) for each in message.pieces])
        self._resize(index, change)

    def _grow(self, index: int, change: Size) -> None:
        self._resize(index, change)
        self.growth += change

    def _resize(self, index: int, change: Size) -> None:
        if step := self.prompt.step_at(index):
            self.prompt.sizes[step.place] += change
        else:
            self.prompt.fixed += change
