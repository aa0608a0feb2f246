"""How a setting is declared, and what follows from that.

A setting is a field of a dataclass:

    timeout: Time = setting(kinds.time(), "The longest wait for a token.", topic=Topic.SERVER)

The class's constructor is then the Python signature of its command, for type checkers too. The
command line, the config file and run.json read the same declaration.
"""

import os
import warnings
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from llmload.base.errors import BadSetting, DoubtfulSetting, UsageError
from llmload.base.shell import shareable_path
from llmload.model.settings.kinds import Kind
from llmload.model.settings.topics import Topic

#: What a caller may give for a setting, and what the code then gets.
Given = TypeVar("Given")
Value = TypeVar("Value")
#: Settings by their Python names, not yet read.
Arguments = Mapping[str, object]
_Self = TypeVar("_Self", bound="Settings")


@dataclass(eq=False)
class Setting(Generic[Given, Value]):
    kind: Kind
    help: str
    _: KW_ONLY
    #: The heading under which `--help` lists it.
    topic: Topic
    default: object = None
    #: The flag without its dashes, and the key in a config file. By default, from the name.
    key: str = ""
    #: Whether run.json keeps it. Nothing that can hold a secret is kept.
    stored: bool = True
    #: Whether it changes what is measured, so that `--resume` refuses another value.
    shapes_figures: bool = True
    positional: bool = False
    #: Of a positional one.
    required: bool = False
    python_only: bool = False
    name: str = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.key = self.key or name.replace("_", "-")

    @property
    def flag(self) -> str:
        return self.kind.metavar if self.positional else f"--{self.key}"

    def __get__(self, settings: object, owner: type | None = None) -> Value:
        # A dataclass asks its class for the argument's default, which is always None.
        value: Any = None if settings is None else vars(settings)[self.name]
        return value  # type: ignore[no-any-return]

    def __set__(self, settings: object, given: Given | None) -> None:
        vars(settings)[self.name] = self.read(given) if is_stated(given) else copy(self.default)

    def read(self, given: object) -> Any:
        try:
            value = self.kind.read(given)
        except ValueError as error:
            raise BadSetting(self.name, self.flag, str(error)) from None
        doubt = self.kind.doubt(given)
        if doubt:
            warnings.warn(DoubtfulSetting(f"{self.flag} {doubt}."), stacklevel=1)
        return value


#: Makes a field of any type. The field's annotation says which.
setting: Any = Setting

PathLike = str | os.PathLike[str]
Sizes = str | int | Iterable[int | str]

Text = Setting[str, str | None]
Choice = Setting[str, str]
File = Setting[PathLike, Path | None]
Count = Setting[int | str, int | None]
Number = Setting[float | str, float | None]
Time = Number
Switch = Setting[bool | str, bool]
Pairs = Setting[Mapping[str, str] | Iterable[str], dict[str, str]]


def is_stated(given: object) -> bool:
    """None leaves the default, as does a repeatable flag that was never given."""
    return given is not None and not (isinstance(given, tuple) and not given)


def stated(arguments: Arguments) -> dict[str, object]:
    return {name: given for name, given in arguments.items() if is_stated(given)}


@dataclass
class Settings:
    @classmethod
    def read(cls: type[_Self], arguments: Arguments) -> _Self:
        return cls(**arguments)

    @classmethod
    def declared(cls) -> dict[str, Setting[Any, Any]]:
        """A command's own settings come first, then those that it shares."""
        members = [member for owner in cls.__mro__ for member in vars(owner).values()]
        return {member.name: member for member in members if isinstance(member, Setting)}

    def as_stored(self) -> dict[str, object]:
        """As run.json keeps them. Each value can be read again as its setting."""
        return {
            name: _plain(declared.kind.to_stored(getattr(self, name)))
            for name, declared in self.declared().items()
            if declared.stored
        }

    def _refuse(self, names: Iterable[str], why: str) -> None:
        """A flag that would do nothing is a mistake, and is not passed over."""
        for name in names:
            if getattr(self, name) is not None:
                remedy = "Add that, or leave it out" if why.startswith("needs") else "Leave it out"
                raise UsageError(f"{self.declared()[name].flag} {why}. {remedy}.")


def _plain(value: object) -> object:
    if isinstance(value, Path):
        return shareable_path(value)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, str | int | float | dict):
        return value
    return str(value)
