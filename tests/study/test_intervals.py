import numpy as np
import pytest
from kernels import profile_of, random_blocks

import jaxmodel as jm


@pytest.mark.parametrize("noise", [0.02, 0.2])
def test_a_calibrated_spec_carries_an_interval_that_holds_four_of_five_new_measurements(noise, tmp_path):
    profile = profile_of(*map(random_blocks, range(16))).take(np.arange(320) % 16)
    start, chance = jm.gpu("rtx2060"), np.random.default_rng(0)
    true = np.asarray(jm.predict(profile, start.set({"launch.latency": "x2"})).cycles)
    seen, unseen = true * np.exp(chance.normal(0, noise, (2, len(true))))
    jm.write_spec(jm.calibrate(profile, start, seen, ["launch.latency"], folds=0).gpu, tmp_path / "mine.toml")
    assert 0.72 < jm.validate(profile, tmp_path / "mine.toml", unseen).coverage < 0.9
