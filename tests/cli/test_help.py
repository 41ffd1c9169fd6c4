"""What `--help` tells a new user."""

import re

import click
import pytest
from click.testing import CliRunner

from trainprof.cli import main

VERBS = main.list_commands(click.Context(main))


def test_it_leads_to_three_commands_first_and_then_lists_every_one():
    text = CliRunner().invoke(main, ["--help"]).output

    assert re.findall(r"trainprof (.+) -- python", text) == ["run --preview", "tune", "try"]
    assert re.findall(r"^  ([a-z]+)  ", text, re.MULTILINE) == VERBS
    assert VERBS[:3] == ["run", "tune", "try"]


@pytest.mark.parametrize("verb", VERBS)
def test_every_option_is_explained_in_sentences(verb):
    command = main.get_command(click.Context(main), verb)
    texts = [each.help or "" for each in command.params if isinstance(each, click.Option)]

    assert [text for text in texts if not re.fullmatch(r"[A-Z]\w* .+\.", text)] == []
