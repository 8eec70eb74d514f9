"""The parser of every command's flags."""

import argparse
from functools import partial
from typing import Any, ClassVar


class Parser(argparse.ArgumentParser):
    """Refuses a flag whose value would replace an earlier one. Flags that add up, such as --data, may repeat."""

    called_as: ClassVar[str | None] = None  # So that a usage line repeats the command that was typed.

    def __init__(self, *, given: dict[str, object] | None = None, **settings: Any) -> None:
        if self.called_as and given is None:
            settings["prog"] = self.called_as
        super().__init__(**settings)
        self._is_subcommand, self._given = given is not None, {} if given is None else given
        for name in (None, "store"):
            self.register("action", name, _Store)
        self.register("action", argparse.BooleanOptionalAction, _Switch)

    def add_subparsers(self, **settings: Any) -> Any:
        # A flag may come both before and after the subcommand.
        settings.setdefault("parser_class", partial(Parser, given=self._given))
        return super().add_subparsers(**settings)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if not self._is_subcommand:
            self._given.clear()
        return super().parse_known_args(args, namespace)

    def give_once(self, action: argparse.Action, name: str, value: object) -> None:
        """Notes a setting's value, and refuses it if the command line has already given another."""
        if name in self._given and self._given[name] != value:
            # Values stay out of the message, since some are secrets.
            advice = "put all its values after one flag" if action.nargs in ("+", "*") else "keep one"
            raise argparse.ArgumentError(action, f"is given more than once, with different values; {advice}")
        self._given[name] = value


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        if flag:
            parser.give_once(self, self.dest, values)
        setattr(namespace, self.dest, values)


class _Switch(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        super().__call__(parser, namespace, values, flag)
        parser.give_once(self, self.dest, getattr(namespace, self.dest))
