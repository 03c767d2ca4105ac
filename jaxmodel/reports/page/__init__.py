"""One self-contained HTML page. Python gathers the figures as JSON, and the page draws the launch that is chosen."""

from collections.abc import Callable, Sequence
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from jaxmodel import __version__
from jaxmodel.errors import InputError
from jaxmodel.files import atomic, job
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.specs import gpu as load_gpu
from jaxmodel.model.inputs import ProfileLike, as_profile
from jaxmodel.model.predict import ModelLike
from jaxmodel.reports.page.content import content
from jaxmodel.reports.page.what_if import CURVES
from jaxmodel.study.calibrate.paired import Observed


@job()
def report(
    profile: ProfileLike,
    gpus: Gpu | str | Sequence[Gpu | str],
    path: str | Path,
    *,
    measured: Observed | None = None,
    model: ModelLike = "default",
    warm: bool | None = None,
    title: str | None = None,
    source: bool = True,
    progress: Callable[[int, int], None] | None = None,
) -> Path:
    """Write a page that explains the prediction on one GPU, or on several side by side. It opens offline.

    `measured` is as for `validate`, and is compared with the first GPU. `source=False` leaves out the text of
    source lines.
    """
    loaded = [load_gpu(gpu) for gpu in ([gpus] if isinstance(gpus, Gpu | str | Path) else gpus)]
    if not loaded:
        raise InputError("a report needs a GPU")
    data = content(as_profile(profile), loaded, measured, model, warm, source, progress or (lambda done, total: None))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.get_template("page.html").render(
        data=data, curves=CURVES, title=title or data["subject"], plotly=get_plotlyjs(), version=__version__
    )
    with atomic(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
    return Path(path)
