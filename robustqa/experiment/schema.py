"""The schema of experiment files. Field docstrings become the JSON Schema's descriptions."""

from typing import Any, Literal

from attrs import evolve, field, frozen
from attrs.validators import and_, ge, gt, le, lt, optional

from robustqa.plugin.hookspecs import ComponentKind
from robustqa.records import MAX_ANSWER_TOKENS, ReadOptions, Windowing
from robustqa.scoring.metrics import Rule
from robustqa.serialization import ConfigError

HELD_OUT = "held_out"
"""The group that `holdout` creates."""

Components = dict[str, dict[str, Any]]
"""Component names with their options, in the order that they apply."""

MAX_FOLDS = 10_000
MAX_EPOCHS = 10_000
MAX_STEPS_BEYOND_MAX_EPOCHS = 1_000_000

_optional_positive = optional(ge(1))
_fraction = and_(ge(0.0), lt(1.0))


@frozen(kw_only=True)
class DataFile(ReadOptions):
    """A data file, and the options for reading it."""

    path: str


@frozen(kw_only=True)
class Holdout:
    """Moves one fold of a group's passages into the group `held_out`."""

    group: str
    """The group whose passages are split."""
    folds: int = field(default=5, validator=[ge(2), le(MAX_FOLDS)])
    """The number of folds."""
    fold: int = field(default=0, validator=ge(0))
    """The zero-based index of the fold to hold out."""

    def __attrs_post_init__(self) -> None:
        if self.fold >= self.folds:
            raise ConfigError(("fold",), f"must be < folds ({self.folds}), but is {self.fold}.")


@frozen(kw_only=True)
class Decoding:
    """How an answer is decoded from the start and end logits."""

    max_answer_tokens: int = field(default=MAX_ANSWER_TOKENS, validator=ge(1))
    """The maximum length of a predicted span."""
    min_answer_tokens: int = field(default=1, validator=ge(1))
    """The minimum length of a predicted span."""
    score: Literal["logits", "probabilities"] = "logits"
    """Rank spans by the sum of their logits, or the product of their probabilities."""
    no_answer_threshold: float | None = None
    """Abstain if the no-answer score exceeds the best span's score by more than this."""

    def __attrs_post_init__(self) -> None:
        if self.min_answer_tokens > self.max_answer_tokens:
            raise ConfigError(("min_answer_tokens",), "must not exceed max_answer_tokens.")

    def needs_fitted_threshold(self, *, trained_on_unanswerable: bool) -> bool:
        """A model that learned to abstain needs a threshold, unless the user has set one."""
        return trained_on_unanswerable and self.no_answer_threshold is None


@frozen(kw_only=True)
class Optimizer:
    """AdamW hyperparameters. The defaults of eps and weight_decay differ from torch's."""

    beta1: float = field(default=0.9, validator=_fraction)
    beta2: float = field(default=0.999, validator=_fraction)
    eps: float = field(default=1e-6, validator=gt(0))
    weight_decay: float = field(default=0.0, validator=ge(0))
    max_grad_norm: float | None = field(default=None, validator=optional(gt(0)))
    """Clip the gradient to this norm."""


@frozen(kw_only=True)
class Schedule:
    """The learning rate schedule."""

    decay: Literal["constant", "linear", "cosine"] = "constant"
    warmup: float = field(default=0.0, validator=_fraction)
    """The fraction of the stage's steps over which the learning rate warms up."""


@frozen(kw_only=True)
class Stage:
    """One phase of training, initialized with the weights of the previous stage."""

    train: tuple[str, ...]
    """The data groups to train on."""
    evaluate: tuple[str, ...] = ()
    """The data groups to score when the stage ends."""
    epochs: int = field(default=3, validator=ge(1))
    max_steps: int | None = field(default=None, validator=optional(ge(0)))
    """Stop after this many optimizer steps. With 0, the stage only evaluates."""
    batch_size: int = field(default=16, validator=ge(1))
    """The number of windows per batch, summed over all processes."""
    gradient_accumulation: int = field(default=1, validator=ge(1))
    """The number of batches per optimizer step."""
    lr: float = field(default=3e-5, validator=gt(0))
    """The learning rate."""
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = Schedule()
    dropout: float | None = field(default=None, validator=optional(_fraction))
    """Overrides every dropout probability of the model."""
    max_empty_windows: int | None = field(default=None, validator=_optional_positive)
    """The maximum number of negative training windows (without the answer) per question."""
    augmenters: Components = field(factory=dict)
    """Augmenters with their options, applied to the training questions in the order written."""
    sampler: Components = field(factory=dict)
    """One sampler with its options. By default, windows are shuffled."""
    losses: Components = field(factory=dict)
    """Auxiliary losses with their options."""
    eval_every: int | None = field(default=None, validator=_optional_positive)
    """The number of optimizer steps between validations."""
    keep_best: str | None = None
    """Keep the weights with the best pooled F1 on this group, instead of the final weights."""
    keep_start: float = field(default=0.0, validator=_fraction)
    """Interpolate the final weights with this fraction of the initial weights (WiSE-FT)."""
    log_every: int = field(default=10, validator=ge(1))
    """The number of optimizer steps between logged losses."""

    def __attrs_post_init__(self) -> None:
        if not self.train or len(set(self.train)) < len(self.train):
            raise ConfigError(("train",), "must name at least one data group, and each only once.")
        is_bounded = self.max_steps is not None and self.max_steps <= MAX_STEPS_BEYOND_MAX_EPOCHS
        if self.epochs > MAX_EPOCHS and not is_bounded:
            raise ConfigError(
                ("epochs",),
                f"must be <= {MAX_EPOCHS:,}, but is {self.epochs:,}. Lower it, or set max_steps "
                f"to at most {MAX_STEPS_BEYOND_MAX_EPOCHS:,}.",
            )
        if len(self.sampler) > 1:
            raise ConfigError(("sampler",), "a stage has one sampler. Set the others to null.")
        if self.keep_start and self.keep_best:
            cause = "would change the weights that keep_best selected. Remove one of the two."
            raise ConfigError(("keep_start",), cause)

    @property
    def windows_per_step(self) -> int:
        return self.batch_size * self.gradient_accumulation

    @property
    def scored_groups(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (*self.evaluate, self.keep_best))))

    @property
    def validated_groups(self) -> tuple[str, ...]:
        """The groups that are scored during training."""
        return (self.keep_best,) if self.keep_best else self.evaluate


@frozen(kw_only=True)
class Compute:
    """Device, precision and memory settings. They do not change the training method."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """auto selects bf16 if the hardware supports it, and otherwise fp32."""
    packed: bool = True
    """Run batches without padding, if the architecture supports it."""
    micro_batch_tokens: int | None = field(default=None, validator=_optional_positive)
    """The maximum number of tokens per micro-batch. Lower it to save memory."""
    retained_tokens: int = field(default=6144, validator=ge(0))
    """With an auxiliary loss, how many tokens keep their activations. The rest are recomputed."""
    checkpoint_seconds: float = field(default=180.0, validator=ge(0))
    """The interval between checkpoints."""


@frozen(kw_only=True)
class Search:
    """Successive halving over the sweep's variants, ranked on the group `held_out`."""

    steps: int = field(validator=ge(1))
    """The total budget of optimizer steps."""
    keep: float = field(default=0.5, validator=[gt(0), le(0.9)])
    """The fraction of candidates that advance to the next round."""


@frozen(kw_only=True)
class Experiment:
    format: Literal[1] = 1
    description: str = ""
    model: str
    """The base model: a directory, a run id or a hub name."""
    seed: int = field(default=42, validator=[ge(0), lt(2**32)])
    """Seeds weight initialization, augmentation, the order of windows and dropout."""
    data: dict[str, dict[str, DataFile]]
    """Named groups of files. If omitted, a suite supplies them."""
    max_questions: dict[str, int] = field(factory=dict)
    """The maximum number of questions per data set, by group."""
    holdout: Holdout | None = None
    windows: Windowing = Windowing()
    formatters: Components = field(factory=dict)
    """Formatters with their options, applied in the order written."""
    decoding: Decoding = Decoding()
    scoring_rule: Rule = "auto"
    """How predictions are compared with gold answers. auto selects a rule per data set."""
    stages: dict[str, Stage]
    """Named stages, in order."""
    compute: Compute = Compute()
    search: Search | None = None

    def get_components(self, kind: ComponentKind, stage: str) -> Components:
        """Return the names and options of the components of one kind that apply to `stage`."""
        owner = self.stages[stage] if kind.is_per_stage else self
        components: Components = getattr(owner, kind.field)
        return components

    def truncate_after(self, stage: str) -> Experiment:
        """Return this experiment without the stages that follow `stage`."""
        stage_count = list(self.stages).index(stage) + 1
        return evolve(self, stages=dict(list(self.stages.items())[:stage_count]))
