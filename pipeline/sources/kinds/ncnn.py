"""An existing ncnn model: a `.param` with its `.bin`. It is released as it is."""

from pathlib import Path
from typing import Any

from pipeline.checks.records import Verified
from pipeline.core.cache import Cache
from pipeline.core.errors import InputError
from pipeline.core.filenames import CARD, LABELS, NCNN_BIN, NCNN_PARAM
from pipeline.core.files import File
from pipeline.formats import suffixes
from pipeline.formats.records import NcnnReport
from pipeline.models.records import ModelFiles
from pipeline.recipe import Configure, Recipe
from pipeline.recipe.values import GivenLabels
from pipeline.sources.kinds.base import BlendInput, SourceKind
from pipeline.sources.records import Inspection, Origin
from pipeline.sources.source import Source


class NcnnSource(Source):
    """An ncnn model, of which only its files and a trial run are known."""

    report: NcnnReport
    names: tuple[str, ...]  # of its classes, where they were given
    shapes_given: bool

    def skipped_stages(self, *, has_dataset: bool) -> dict[str, str]:
        unscored = "no accuracy is claimed, since ncnn's files do not record the preprocessing"
        return dict.fromkeys(("configure", "convert"), "an ncnn model is released as it is") | {"evaluate": unscored}

    def verify(self, fetched: ModelFiles, released: ModelFiles, device: str) -> Verified:
        from pipeline.sources import ncnn_model

        return ncnn_model.verify(released, self.inputs[-1], self.report)

    def class_names(self) -> tuple[str, ...]:
        return self.names

    def model_file_names(self) -> list[str]:
        return [NCNN_PARAM, NCNN_BIN]

    def further_files(self) -> dict[str, File | bytes]:
        lines = "".join(" ".join(name.splitlines()) + "\n" for name in self.names)
        return {LABELS: lines.encode()} if lines else {}

    def card_templates(self) -> list[str]:
        return ["ncnn.md.j2"]

    def card_metadata(self) -> dict[str, Any]:
        task = "image-to-image" if self.report.scale else "image-classification" if self.names else None
        return {"pipeline_tag": task, "tags": ["ncnn"]}


class Ncnn(SourceKind):
    """A path stands for the model if it is its `.param`, its `.bin`, or the folder of its release."""

    name = "ncnn"
    title = "ncnn model"
    suffixes = blend_suffixes = (".param",)
    rank = 3
    libraries = ("ncnn",)
    record = NcnnSource
    is_converted = False

    def recognises(self, path: Path) -> bool:
        return suffixes.param_of(path) is not None

    def locate(self, typed: str, cache: Cache) -> Origin:
        from pipeline.hub import download

        if download.is_url(typed):
            raise InputError("An ncnn model has two files, and a URL names one.", "Download both, and give the .param.")
        if not (param := _param(Path(typed).expanduser().absolute())).is_file():
            raise InputError(f"{typed} does not exist.", "Give the path of a .param, with its .bin beside it.")
        return super().locate(str(param), cache)

    def weights_file(self, path: Path) -> Path:
        return suffixes.bin_of(path)

    def files_read(self, path: Path) -> list[Path]:
        released = (suffixes.file_in_release(path, name) for name in (CARD, LABELS))
        return [file for file in (path, suffixes.bin_of(path), *released) if file and file.is_file()]

    def materialise(self, work: Path, origin: Origin, path: Path, recipe: Recipe) -> Origin:
        from pipeline.sources import ncnn_model

        return ncnn_model.copy(work, origin, path)

    def describe(self, origin: Origin, model: ModelFiles, settings: Configure, given: GivenLabels) -> Source:
        from pipeline.sources import ncnn_model

        report, assumptions = ncnn_model.try_out(origin.id, model, settings)
        return NcnnSource(
            **dict(origin.model_copy(update={"assumptions": assumptions})),
            format="ncnn",
            reason="it is in that format already",
            report=report,
            names=ncnn_model.class_names(origin, report, given),
            shapes_given=bool(settings.input_shapes or settings.input_size),
        )

    def inspect(self, path: Path) -> Inspection:
        from pipeline.formats.ncnn import model, report

        return Inspection(kind=self.name, path=_param(path), ncnn=report.describe(model.read(_param(path))))

    def blend_input(self, typed: str) -> BlendInput:
        param = _param(Path(typed).expanduser())
        if card := suffixes.file_in_release(param, CARD):
            return BlendInput(self, param, Origin(id=param.resolve().parent.name, beside={CARD: File.at(card)}))
        return super().blend_input(str(param))

    def blend(self, a: BlendInput, b: BlendInput, alpha: float, out: Path) -> list[str]:
        from pipeline.sources.blending import ncnn

        return ncnn.blend(a.path, b.path, alpha, out)


def _param(path: Path) -> Path:
    return suffixes.param_of(path) or path


KIND = Ncnn()
