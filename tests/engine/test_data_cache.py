import pytest
from support.engine import spy_on

import robustqa
from robustqa.data.windows import WindowBuilder


@pytest.mark.parametrize(
    "axis", [{"windows.length": [48, 64]}, {"formatters.prefix.separator": [": ", " - "]}], ids=str
)
def test_sweep_builds_training_windows_once_per_input_format(axis, experiment, home):
    experiment["stages"] = {"train": {"train": ["train"], "max_steps": 1}}
    experiment["sweep"] = {"seed": [1, 2], **axis}
    with spy_on((WindowBuilder, "build_windows")) as calls:
        result = robustqa.run(experiment, home=home)
    assert (len(result["variants"]), len(calls)) == (4, 2)
