"""The hooks of a callback, and the order in which they are called."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from kgrec_dpao.errors import UsageError
from kgrec_dpao.training.reporter import Kind, Step

_HOOKS = ("on_start", "on_epoch", "on_round", "on_trial", "on_end", "on_error")


@dataclass(frozen=True)
class Summary:
    """A training or a search, as it starts and as it ends.

    Attributes:
        name: The model, such as ``kgin+dpao``.
        settings: The data set, the seed and every hyperparameter. At the end, they include those
            that were chosen on validation or sized to the data.
        metrics: At the end, the validation scores. Callbacks never see the test part.

    >>> Summary("ease", {"l2": 250.0}).metrics
    {}
    """

    name: str
    settings: Mapping[str, Any]
    metrics: Mapping[str, float] = field(default_factory=dict)


class Callback:
    """Override the hooks that you need. A plain function in its place is an ``on_epoch``.

    >>> import kgrec_dpao as kg
    >>> class Epochs(Callback):
    ...     def on_epoch(self, step):
    ...         print(step.phase, step.number)
    >>> run = kg.train("demo", "bpr", epochs=2, callbacks=[Epochs()])
    fit 1
    fit 2
    """

    def on_start(self, summary: Summary) -> None:
        """Before the first step."""

    def on_epoch(self, step: Step) -> None:
        """After an epoch has been trained and validated."""

    def on_round(self, step: Step) -> None:
        """After a round of DPAO's agents."""

    def on_trial(self, step: Step) -> None:
        """After some settings have been scored on validation."""

    def on_end(self, summary: Summary) -> None:
        """After the last step."""

    def on_error(self, error: BaseException) -> None:
        """In place of ``on_end``, if the work fails or is interrupted."""


Callbacks: TypeAlias = Iterable[Callback | Callable[[Step], object]]


class CallbackList:
    """Calls each hook of each callback, in their order."""

    def __init__(self, callbacks: Callbacks | None) -> None:
        given = callbacks if isinstance(callbacks, Iterable) else filter(None, [callbacks])
        self._waiting = [_hooks_of(callback) for callback in given]
        self._started: list[dict[str, Callable[[Any], object]]] = []

    @contextmanager
    def running(self, summary: Summary) -> Iterator[None]:
        """Each callback that has started hears of the end or of an error, and never of both."""
        try:
            for hooks in self._waiting:
                _call(hooks, "on_start", summary)
                self._started.append(hooks)
            yield
        except BaseException as error:
            while self._started:
                _call(self._started.pop(0), "on_error", error)
            raise

    def step(self, kind: Kind, step: Step) -> None:
        for hooks in self._started:
            _call(hooks, f"on_{kind}", step)

    def end(self, summarise: Callable[[], Summary]) -> None:
        """``summarise`` may score a model, so it is called only if a callback listens."""
        if self._started:
            summary = summarise()
            while self._started:
                _call(self._started.pop(0), "on_end", summary)


def _hooks_of(callback: Any) -> dict[str, Callable[[Any], object]]:
    if isinstance(callback, type):
        raise UsageError(f"callbacks takes instances; write {callback.__name__}(...).")
    for name in dir(callback):
        if name.startswith("on_") and name not in _HOOKS:
            raise UsageError(
                f"{type(callback).__name__}.{name} would never be called; the hooks are "
                f"{', '.join(_HOOKS)}."
            )
    if hooks := {name: getattr(callback, name) for name in _HOOKS if hasattr(callback, name)}:
        return hooks
    if not callable(callback):
        raise UsageError(f"{callback!r} is neither a kg.callbacks.Callback nor a function.")
    return {"on_epoch": callback}


def _call(hooks: Mapping[str, Callable[[Any], object]], name: str, argument: object) -> None:
    if name in hooks:
        hooks[name](argument)
