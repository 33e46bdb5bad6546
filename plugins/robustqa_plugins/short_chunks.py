from attrs import evolve, frozen

from robustqa import Formatter, Prompt, Windowing, hookimpl


@frozen
class ShortChunks:
    """Splits the context into short windows."""

    length: int = 120
    """The maximum tokens per window, including the question and the special tokens."""
    overlap: int = 40
    """The number of context tokens by which consecutive windows overlap."""
    step: int | None = None
    """The stride: the tokens between consecutive window starts. Overrides `overlap`."""

    def __attrs_post_init__(self) -> None:
        # Validate the sizes now, so that invalid ones fail when the experiment file is loaded.
        self._resize_windows(Windowing())

    def format(self, prompt: Prompt) -> Prompt:
        return evolve(prompt, windows=self._resize_windows(prompt.windows))

    def _resize_windows(self, windows: Windowing) -> Windowing:
        return evolve(windows, length=self.length, overlap=self.overlap, step=self.step)


@hookimpl
def robustqa_formatters() -> dict[str, type[Formatter]]:
    return {"short_chunks": ShortChunks}
