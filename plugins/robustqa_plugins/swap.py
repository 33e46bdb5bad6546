from attrs import evolve, frozen

from robustqa import Formatter, Prompt, hookimpl


@frozen
class Swap:
    """Puts the context before the question. Only the context is split into windows."""

    def format(self, prompt: Prompt) -> Prompt:
        return evolve(prompt, context_first=True)


@hookimpl
def robustqa_formatters() -> dict[str, type[Formatter]]:
    return {"swap": Swap}
