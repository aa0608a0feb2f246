"""Gives a command its Python signature, from the declarations of its settings."""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import ParamSpec, TypeVar, get_args

from llmload.base.errors import BadSetting, UnknownArgument, UsageError
from llmload.base.spelling import suggestion
from llmload.model.settings.declare import Arguments, Settings

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_HELP_WIDTH = 88


def explains_mistakes(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A misspelt argument gets the nearest right one, and a bad value its argument's name."""
    known = list(inspect.signature(function).parameters)

    @wraps(function)
    def checked(*positional: Parameters.args, **named: Parameters.kwargs) -> Result:
        for name in named:
            if name not in known:
                raise UnknownArgument(
                    f"llmload.{function.__name__} has no argument {name!r}. "
                    f"{suggestion(name, known)}"
                )
        try:
            return function(*positional, **named)
        except BadSetting as error:
            raise UsageError(f"{error.name} ({error.flag}): {error.cause}.") from None

    return checked


def _signature(settings: type[Settings], result: object) -> inspect.Signature:
    """Of the class's constructor, with what each argument accepts as its annotation."""
    accepted = {field.name: get_args(field.type)[0] | None for field in fields(settings)}
    parameters = inspect.signature(settings).parameters
    # Positional ones come first; then, as in --help, a command's own settings.
    names = sorted(settings.declared(), key=lambda name: parameters[name].kind)
    annotated = [parameters[name].replace(annotation=accepted[name]) for name in names]
    return inspect.Signature(annotated, return_annotation=result)


def _described(settings: type[Settings]) -> str:
    lines = ["Arguments, each as a value or as its flag's text. None leaves the default."]
    for name, setting in settings.declared().items():
        entry = f"{name}: {setting.help}"
        lines += textwrap.wrap(entry, _HELP_WIDTH, initial_indent="  ", subsequent_indent="      ")
    return "\n".join(lines)


def command(
    name: str,
    settings: Callable[Parameters, Settings],
    perform: Callable[[Arguments], Result],
    result: type[Result] | None = None,
) -> Callable[Parameters, Result]:
    """A function that takes what the class `settings` takes, with the docstring of `perform`.

    `result` is what that returns, where its annotation is only the name.
    """
    assert isinstance(settings, type) and issubclass(settings, Settings)
    signature = _signature(settings, result or perform.__annotations__["return"])

    def function(*positional: Parameters.args, **named: Parameters.kwargs) -> Result:
        return perform(signature.bind(*positional, **named).arguments)

    function.__name__ = name
    function.__qualname__ = name
    function.__module__ = "llmload"
    function.__doc__ = f"{inspect.getdoc(perform)}\n\n{_described(settings)}"
    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__annotations__ = {
        **{one.name: one.annotation for one in signature.parameters.values()},
        "return": signature.return_annotation,
    }
    return explains_mistakes(function)
