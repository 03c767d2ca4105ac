"""`jaxmodel predict`."""

import jaxmodel as jm
from jaxmodel.cli.loading import load
from jaxmodel.cli.options import Hardware, Json, Model, Plot, Top, Traces, Warm
from jaxmodel.cli.output import closing_notes, print_json, show


def command(
    traces: Traces,
    hardware: Hardware,
    model: Model = "default",
    warm: Warm = False,
    top: Top = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Predict each kernel's time, and say where it goes."""

    def predict(profile: "jm.Profile", gpu: "jm.Gpu") -> "jm.Prediction":
        return jm.predict(profile, gpu, model=model, warm=warm)

    profile, gpu = load(traces, hardware, warm=warm, rehearse=predict)
    from jaxmodel.reports.energy import power_notes

    prediction = predict(profile, gpu)
    if as_json:
        summary = jm.summarize(profile, gpu, prediction, model, warm)
        print_json(summary.totals() | {"kernels": summary.records()})
    else:
        from jaxmodel.reports.prediction_tables import advised_in_view, prediction_view

        summary = jm.summarize(profile, gpu, prediction, model, warm, advised_in_view)
        show(*prediction_view(summary, top))
    closing_notes.extend(power_notes(prediction, gpu))
    if plot:
        jm.plot_stacks(summary, plot)
