"""`version_1` holds spec files as the first release wrote them."""

import tomllib
from pathlib import Path

import pytest

import jaxmodel as jm
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.migrations import RETIRED
from jaxmodel.hardware.specs import _figures
from jaxmodel.hardware.values import parse_value

VERSION_1 = Path(__file__).parent / "version_1"


def test_every_figure_of_format_1_is_kept():
    table, gpu = tomllib.loads((VERSION_1 / "whole.toml").read_text()), jm.gpu(VERSION_1 / "whole.toml")
    figures = list(_figures({name: entry for name, entry in table.items() if isinstance(entry, dict)}))
    assert len(figures) > 100
    for name, value, source in figures:
        if name not in RETIRED:
            assert (gpu[name], gpu.sources[name]) == (parse_value(KEYS[name], value, 0), source)


@pytest.mark.parametrize("file", ["whole.toml", "with_base.toml"])
def test_figures_keep_their_meaning_and_survive_rewriting(file, tmp_path):
    gpu = jm.gpu(VERSION_1 / file)
    assert gpu["crossbar.request_rate"] == pytest.approx(gpu["crossbar.write_bandwidth"] / 64)
    jm.write_spec(gpu, tmp_path / "again.toml")
    assert jm.gpu(tmp_path / "again.toml").parameters == pytest.approx(gpu.parameters)


def test_the_figures_of_a_whole_file_hold_for_its_own_l2():
    gpu = jm.gpu(VERSION_1 / "whole.toml")
    assert (gpu["reference_l2_latency"], gpu["reference_l2_size"]) == (250, 20 * 2**20)


def test_a_file_with_a_base_means_what_the_same_settings_mean(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "h100"\nl2.size = "x2"\nl2.latency = 400\n')
    assert jm.gpu(tmp_path / "mine.toml") == jm.gpu("h100").set({"l2.size": "x2", "l2.latency": 400})
