"""A run's command: as it ran, and as it may be shown once something has changed it."""

import contextlib
from dataclasses import dataclass

from ..errors import ProfilerError
from ..inside.hiding.command import hide_command
from ..store.private import keep_words, make_runnable, restore_words
from ..store.records import Launch


@dataclass(frozen=True)
class Command:
    real: list[str]  # On another machine, only the shown words are known, and stand in here.
    shown: list[str]
    hidden: str | None = None  # the name that the private folder keeps them under

    @classmethod
    def of_launch(cls, launch: Launch) -> "Command":
        real = launch.command
        if launch.hidden is not None:
            with contextlib.suppress(ProfilerError):
                real = restore_words(launch.hidden, launch.command)
        return cls(real, launch.command, launch.hidden)

    @classmethod
    def of_words(cls, words: list[str], keep_text: bool) -> "Command":
        shown = words if keep_text else hide_command(words)
        return cls(words, shown, keep_words(shown, words))

    def show(self, changed: list[str]) -> list[str]:
        """A changed command in a form that runs, and that hides the same words as this one."""
        if changed == self.real:
            return make_runnable(self.hidden, self.shown)
        if self.real == self.shown:
            return make_runnable(self.hidden, changed)
        hidden = {a: b for a, b in zip(self.real, self.shown, strict=True) if a != b}
        # A change to the end of `--options=key=X,root=DIR` leaves the user's text before it.
        heads = {word.rpartition("=")[0]: hidden[word] for word in hidden if word.count("=") > 1}
        shown = [hidden.get(word) or heads.get(word.rpartition("=")[0], word) for word in changed]
        return make_runnable(keep_words(shown, changed), shown)
