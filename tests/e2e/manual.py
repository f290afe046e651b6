"""Reads the manual's examples, and compares what they print with what the page shows.

A `console` block has commands after `$ `, each followed by all that it prints. In a program, each
line that it prints stands in a comment after `prints: `. In both, `...` stands for any text.
"""

import doctest
import re

FILE = re.compile(r"(?ms)^```\w+\n((?:#|//) ([\w./]+)\n.*?)^```")


def blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def write_files(text, folder):
    """A block whose first line is a comment with a file's name is that file."""
    for content, name in FILE.findall(text):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)


def commands(text):
    """Each command, and what it is shown to print."""
    steps = re.split(r"(?m)^\$ ", "".join(blocks(text, "console")))[1:]
    return [step.split("\n", 1) for step in steps]


def shown_by(program):
    return "".join(re.findall(r"(?:#|//) prints: (.*\n)", program))


def assert_prints(shown, printed):
    # An ellipsis on a line of its own may also stand for no line at all.
    pattern = re.sub(r"(?m)^\.\.\.\n", "...", shown)
    matches = doctest.OutputChecker().check_output(pattern, printed, doctest.ELLIPSIS)
    assert matches, f"the manual shows:\n{shown}\nbut it prints:\n{printed}"
