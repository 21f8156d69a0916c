"""A target for tests: the program that `torch.export` saves."""

from contextlib import contextmanager

from pipeline.targets.base import Target

FILE = "pt2/model.pt2"


class Pt2(Target):
    name = extra = "pt2"
    title = "PyTorch alone"
    runtime = "torch"
    files = (FILE,)
    libraries = ("torch",)

    def write(self, model, pixels, output_name, folder):
        import torch

        program = torch.export.export(model, (pixels,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        torch.export.save(program, folder / FILE)

    @contextmanager
    def opened(self, folder):
        import torch

        module = torch.export.load(folder / FILE).module()
        yield lambda pixels: module(torch.from_numpy(pixels)).detach().numpy()


TARGET = Pt2()
