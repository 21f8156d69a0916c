import torch

from pipeline.models import pretrained


def test_no_layer_is_replaced_by_a_kernel_from_the_hub(micro_release):
    model, _ = pretrained.model_and_report(micro_release, "AutoModelForImageClassification")
    pipeline = pretrained.pipeline("image-classification", micro_release, torch.device("cpu"))
    assert (model.use_kernels, pipeline.model.use_kernels) == (False, False)
