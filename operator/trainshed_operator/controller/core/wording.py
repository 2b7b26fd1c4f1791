"""Helpers for the text of a status."""

from trainshed.protocol import redaction

MAX_MESSAGE_CHARACTERS = 1024


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def one_line(text: str, most_characters: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most_characters else line[: most_characters - 3] + "..."


def sentence(text: str) -> str:
    line = one_line(redaction.without_credentials(text), MAX_MESSAGE_CHARACTERS)
    return line[:1].upper() + line[1:]
