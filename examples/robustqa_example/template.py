from attrs import evolve, field, frozen

from robustqa import Prompt, hookimpl


@frozen
class Template:
    """Wraps the question in a template."""

    text: str = field(default="In {domain}: {question}")
    """With {question} and, optionally, {domain} as placeholders."""

    @text.validator
    def _has_question(self, _: object, text: str) -> None:
        if "{question}" not in text:
            raise ValueError("the text must contain {question}")

    def format(self, prompt: Prompt) -> Prompt:
        text = self.text.replace("{domain}", prompt.domain or "this text")
        return evolve(prompt, question=text.replace("{question}", prompt.question))


@hookimpl
def robustqa_formatters() -> dict[str, type]:
    return {"template": Template}
