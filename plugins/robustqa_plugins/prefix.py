from attrs import evolve, frozen

from robustqa import Formatter, Prompt, hookimpl


@frozen
class Prefix:
    """Prepends the data set's name to the question.

    Names not seen in training are prepended too. A question with no domain is left unchanged.
    """

    separator: str = ": "
    """The text between the name and the question."""

    def format(self, prompt: Prompt) -> Prompt:
        if not prompt.domain:
            return prompt
        return evolve(prompt, question=f"{prompt.domain}{self.separator}{prompt.question}")


@hookimpl
def robustqa_formatters() -> dict[str, type[Formatter]]:
    return {"prefix": Prefix}
