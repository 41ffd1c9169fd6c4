"""The steps that make the kept changes permanent. No file is changed."""

import shlex
from pathlib import Path

from ...changes.commands import Command
from ...changes.patches import apply_to_command, list_hunks
from ...launch.guard import show_path
from .choices import Candidate, combine
from .copies import locate
from .tune_result import Step


def list_steps(
    kept: list[Candidate], command: list[str], whole: Command, folder: Path
) -> list[Step]:
    """`whole` is the command with the arguments that were kept."""
    steps = []
    for candidate in kept:
        each = candidate.change
        steps += [
            Step(each.action, f"{show_path(hunk.file)}:{hunk.line}", hunk.before, hunk.after)
            for hunk in list_hunks(each.edit)
        ]
        for copy in each.edit.copies:
            if each.edit.splices:
                steps.append(Step("Resize the images.", after=shlex.join(copy.command())))
            else:
                action = "The resized images are ready. When the originals change, run this again."
                steps.append(
                    Step(action, after=shlex.join(copy.command(str(locate(copy, folder)))))
                )
    if (changed := apply_to_command(combine(kept).edit, command)) != command:
        steps.append(Step("Run this command.", after=shlex.join(whole.show(changed))))
    return steps
