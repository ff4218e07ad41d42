"""The manual's command reference, made from the help texts of both programs.

Typer's own `utils docs` repeats the options that commands share, and what it writes changes from
one release of Typer to the next.
"""

from collections.abc import Iterator

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption
from typer.main import get_command

from trec_rag.cli import claims, main

_Command = TyperCommand | TyperGroup
_HEAD = "| Argument or option | Meaning |\n|---|---|"


def commands() -> str:
    """A section for each command. One whose table was shown before points to that section."""
    parts: list[str] = []
    shown_at: dict[str, str] = {}
    for program in (main.app, claims.app):
        for name, command in _walk(get_command(program), program.info.name):
            level = "###" if " " in name else "##"
            parts += [f"{level} {name}", _plain(command.help)]
            if isinstance(command, TyperGroup):
                links = (_link(each, f"{name} {each}") for each in command.commands)
                parts.append(f"Its commands are {', '.join(links)}.")
            else:
                parts.append(f"```sh\n{_usage(name, command)}\n```")
            table = "\n".join([_HEAD, *map(_row, command.params)])
            first = shown_at.setdefault(table, name)
            if first != name and len(command.params) > 3:
                parts.append(f"It takes the same arguments and options as {_link(first, first)}.")
            elif command.params:
                parts.append(table)
    return "\n\n".join(parts)


def _walk(command: _Command, name: str) -> Iterator[tuple[str, _Command]]:
    yield name, command
    if isinstance(command, TyperGroup):
        for word, each in command.commands.items():
            yield from _walk(each, f"{name} {word}")


def _usage(name: str, command: _Command) -> str:
    words = [name]
    if any(isinstance(each, TyperOption) and not each.required for each in command.params):
        words.append("[OPTIONS]")
    words += [_spelling(each) for each in command.params if _is_needed_option(each)]
    words += [_spelling(each) for each in command.params if isinstance(each, TyperArgument)]
    return " ".join(words)


def _is_needed_option(parameter: TyperArgument | TyperOption) -> bool:
    return isinstance(parameter, TyperOption) and parameter.required


def _row(parameter: TyperArgument | TyperOption) -> str:
    meaning = _plain(parameter.help)
    if parameter.default is not None and parameter.default is not False and parameter.default != "":
        meaning += f" The default is `{parameter.default}`."
    if isinstance(parameter, TyperOption):
        meaning += "".join(f" It can also be written `{other}`." for other in parameter.opts[1:])
    return f"| `{_spelling(parameter)}` | {meaning} |"


def _spelling(parameter: TyperArgument | TyperOption) -> str:
    """As it is typed, with a word in capitals for the value."""
    if isinstance(parameter, TyperOption):
        name = parameter.opts[0]
        if parameter.is_flag:
            return name
        return f"{name} {parameter.metavar or name.rpartition('-')[2].upper()}"
    if parameter.metavar:
        return parameter.metavar.upper()
    word = parameter.opts[0].upper()
    if parameter.nargs == -1:
        word += "..."
    return word if parameter.required else f"[{word}]"


def _link(text: str, command: str) -> str:
    return f"[`{text}`](#{command.replace(' ', '-')})"


def _plain(text: str | None) -> str:
    return " ".join((text or "").split())
