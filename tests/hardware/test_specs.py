import jax
import jax.numpy as jnp
import pytest

import jaxmodel as jm
from jaxmodel.hardware.keys import KEYS, MIB


def spec(folder, text, name="mine.toml"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "sms", "l2_mib", "die"),
    [("V100", 80, 6, 815), ("a100", 108, 40, 826), ("H100 PCIe", 114, 50, 814), ("rtx-4090", 128, 72, 609)],
)
def test_shipped_gpus_match_their_data_sheets(name, sms, l2_mib, die):
    gpu = jm.gpu(name)
    assert (gpu["sms"], gpu["l2.size"]) == (sms, l2_mib * MIB)
    assert jm.area(gpu) == pytest.approx(die, rel=0.02)


@pytest.mark.parametrize("name", jm.gpu_names())
def test_a_shipped_gpu_has_sources_and_survives_writing(name, tmp_path):
    gpu = jm.gpu(name)
    assert gpu.description
    assert not any(source.endswith(".toml") for source in gpu.sources.values())
    assert gpu["shared.max_size"] < gpu["l1.size"]
    assert gpu["l1.latency"] < gpu["l2.latency"] < gpu["dram.latency"]
    jm.write_spec(gpu, tmp_path / "copy.toml")
    copy = jm.gpu(tmp_path / "copy.toml")
    assert copy.parameters == pytest.approx(gpu.parameters, rel=1e-14)
    assert copy.sources == gpu.sources


@pytest.mark.parametrize(
    ("version", "name"), [(30, "k40m"), (72, "v100"), (87, "rtx3070"), (90, "h100"), (103, "b200"), (121, "rtx5090")]
)
def test_nearest_gpu(version, name):
    assert jm.nearest_gpu(version).name == name


def test_set_leaves_the_original_alone():
    gpu = jm.gpu("h100")
    changed = gpu.set({"sms": "x0.5", "l2.size": "25MiB"})
    gpu.parameters["sms"] = 1
    assert (gpu["sms"], changed["sms"], changed["l2.size"], changed.name) == (132, 66, 25 * MIB, "h100")


def test_a_gpu_is_a_pytree_that_compiles_once():
    traced = []

    @jax.jit
    def rate(gpu):
        traced.append(gpu)
        return gpu["sms"] * gpu["pipes.fp32.lanes"]

    assert [rate(jm.gpu(name)) for name in ("h100", "a100")] == [132 * 128, 108 * 64]
    assert len(traced) == 1
    slopes = jax.grad(rate)(jm.gpu("a100"))
    assert (slopes["sms"], slopes["clock"], len(jax.tree.leaves(slopes))) == (64, 0, len(KEYS))
    assert jax.vmap(lambda sms: rate(jm.gpu("a100").set({"sms": sms})))(jnp.array([1.0, 2.0])).tolist() == [64, 128]


def test_area_is_linear_in_its_coefficients_and_grows_with_hardware():
    gpu = jm.gpu("h100")
    free = gpu.set({name: 0 for name in KEYS if name.startswith("area.")} | {"area.scale": 2, "area.l2": 3})
    assert jm.area(free) == 2 * 3 * 50 * (128 + 4) / 128  # with its tags
    falling = {name for name, slope in jax.grad(jm.area)(gpu).parameters.items() if not slope >= 0}
    assert falling == {"l1.line", "l2.line"}  # longer lines need fewer tags


def test_a_spec_changes_its_base(tmp_path):
    spec(tmp_path, 'base = "A100"\nsms = "x0.5"\n[l2]\nsize = "20MiB"\n', "first.toml")
    text = '\ufeffformat = 1\r\nbase = "first.toml"\r\n"l1.latency" = { value = 20, source = "a wish" }\r\n'
    gpu = jm.gpu(spec(tmp_path, text))
    assert gpu == jm.gpu("a100").set({"sms": 54, "l2.size": "20MiB", "l1.latency": 20})
    assert (gpu.name, gpu.sources["l1.latency"]) == ("mine", "a wish")


def test_dram_latency_counts_the_clock_of_a_spec_with_no_base(tmp_path):
    assert jm.gpu(spec(tmp_path, 'clock = "1GHz"\ndram.latency = 400'))["reference_clock"] == 1e9


def test_writing_over_a_base_keeps_only_the_changes(tmp_path):
    gpu = jm.gpu("h100").set({"sm.scheduler": "lrr"}, source='say "why"\n\x1b')
    jm.write_spec(gpu, tmp_path / "mine.toml", description="d", base="a100")
    assert jm.gpu(tmp_path / "mine.toml") == gpu
    assert jm.gpu(tmp_path / "mine.toml").sources["sm.scheduler"] == 'say "why"\\n\\x1b'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no hardware key"),
        ("format = 3\nsms = 4", "upgrade"),
        ('base = "mine.toml"', "circle"),
        ('base = "h1000"', "nearest is h100"),
        ("base = 3", "must be text"),
        ("l2.size = 25MiB", "line 1.*quotes"),
        ("l2.sise = 1", r"nearest is 'l2\.size'"),
        ("sms = 0", "out of bounds"),
        ("sms = [1]", "expected"),
        ('"l2.ways" = 4\nl2.ways = 8', "twice"),
        ("sms = 4".encode("utf-16"), "UTF-8"),
        pytest.param("#" * 2**21, "too large", id="large"),
    ],
)
def test_a_bad_spec_gets_one_line(tmp_path, text, words):
    with pytest.raises(jm.InputError, match=f"mine.toml: .*{words}"):
        jm.gpu(spec(tmp_path, text))


def test_a_users_file_or_folder_wins_over_a_shipped_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec(tmp_path, 'base = "a100"\nsms = 8', "a100")
    for folder in ("RTX2060", "h100"):  # the second might hold traces
        (tmp_path / folder).mkdir()
    spec(tmp_path, "-gpgpu_n_clusters 16\n-gpgpu_n_cores_per_cluster 1\n", "RTX2060/gpgpusim.config")
    assert [jm.gpu(name)["sms"] for name in ("a100", "RTX2060", "h100")] == [8, 16, 132]
    assert jm.nearest_gpu(80)["sms"] == jm.gpu("a100-80gb")["sms"] == 108
