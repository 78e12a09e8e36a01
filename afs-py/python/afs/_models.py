"""Language models, by name or as functions."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from afs._errors import InputError
from afs._record import Typed, dump, load
from afs._target import Duration, duration


class Prompt(Typed):
    """One question to a model."""

    asker: str
    system: str
    user: str
    max_tokens: int


@dataclass(frozen=True)
class Model:
    """A model at a provider, with options. `name` is `PROVIDER::MODEL`, or gives its provider away."""

    name: str
    url: str | None = None
    key: str | None = field(default=None, repr=False)
    timeout: Duration | None = None


LlmClient = Callable[[Prompt], str | Mapping[str, object]]
"""Returns the reply's text, or a dict with `text` and any of `input_tokens`, `output_tokens` and `cut_off`.

Agents ask side by side, so it is called from several threads at once.
"""

ModelChoice = str | Model | LlmClient


def squad(
    models: ModelChoice | Iterable[ModelChoice], max_tokens: int | None
) -> tuple[list[tuple[object, ...]], int | None]:
    if max_tokens is not None and max_tokens < 0:
        raise InputError("max_tokens cannot be negative")
    several = models if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    return [_choice(model) for model in several], max_tokens


def _choice(model: ModelChoice) -> tuple[object, ...]:
    if isinstance(model, str):
        model = Model(model)
    if isinstance(model, Model):
        return model.name, model.url, model.key, duration(model.timeout)
    if not callable(model):
        raise InputError("a model is a name, an afs.Model, or a function from a prompt to text")
    ask = model

    def call(prompt: str) -> str:
        reply = ask(load(Prompt, prompt))
        return dump({"text": reply} if isinstance(reply, str) else reply)

    return getattr(ask, "__name__", type(ask).__name__), call
