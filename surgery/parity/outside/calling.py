"""Call the user's function or PyTorch module on a feed. PyTorch is used only if the user has imported it."""

from __future__ import annotations

import contextlib
import copy
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from surgery.errors import SurgeryError
from surgery.run.runner import Feed

_Form = Callable[[Callable[..., Any], Feed], Any]
_FORMS: dict[str, _Form] = {
    "by name": lambda function, feed: function(**feed),
    "in the model's order": lambda function, feed: function(*feed.values()),
    "as one dict": lambda function, feed: function(feed),
}
_WRONG_FORM = (TypeError, IndexError, AttributeError)  # what a function raises when it gets another kind of argument


class Caller:
    """The first feed settles how the function takes its inputs, since a parameter's name may not tell."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.torch = function, sys.modules.get("torch")
        is_module = self.torch is not None and isinstance(function, self.torch.nn.Module)
        self.module: Any = function if is_module else None
        self.name = getattr(function, "__name__", type(function).__name__).strip("<>")
        self._way: tuple[str, bool] | None = None  # the form, and whether the values are tensors

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Run a module as its exporter does: without gradients, dropout or updates to its batch statistics."""
        training = [part for part in self.module.modules() if part.training] if self.module is not None else []
        try:
            for part in training:
                part.training = False
            with self.torch.no_grad() if self.torch and self.module is not None else contextlib.nullcontext():
                yield
        finally:
            for part in training:
                part.training = True

    def __call__(self, feed: Feed, origin: str) -> Any:
        faults: list[tuple[str, Exception]] = []
        for way in [self._way] if self._way else self._ways(feed):
            try:
                values = {name: self._value(value, as_tensor=way[1]) for name, value in feed.items()}
                result = _FORMS[way[0]](self.function, values)
            except Exception as fault:  # the user's own code may raise anything
                faults.append((way[0], fault))
            else:
                self._way = way
                return result
        form, cause = next((each for each in faults if not isinstance(each[1], _WRONG_FORM)), faults[0])
        raise SurgeryError(
            f"The reference {self.name} raised {type(cause).__name__} on {origin}: {str(cause).rstrip('.')}. It got "
            f"the inputs {list(feed)[:8]} {form}; wrap it in a function that takes them so."
        ) from cause

    def _ways(self, feed: Feed) -> list[tuple[str, bool]]:
        try:
            signature = inspect.signature(self.function if self.module is None else self.module.forward)
        except (TypeError, ValueError):
            forms = list(_FORMS)
        else:
            forms = [name for name, form in _FORMS.items() if _binds(signature, form, feed)] or list(_FORMS)
        kinds = (True,) if self.module is not None else (False, True) if self.torch else (False,)
        return [(form, as_tensor) for as_tensor in kinds for form in forms]

    def _value(self, value: Any, *, as_tensor: bool) -> Any:
        """Always a copy, since the function may write to it."""
        if not (as_tensor and self.torch and isinstance(value, np.ndarray)):
            return copy.deepcopy(value)
        weight = next(self.module.parameters(), None) if self.module is not None else None
        tensor = self.torch.from_numpy(value.copy())
        return tensor if weight is None else tensor.to(weight.device)


def _binds(signature: inspect.Signature, form: _Form, feed: Feed) -> bool:
    try:
        form(signature.bind, feed)
    except TypeError:
        return False
    return True
