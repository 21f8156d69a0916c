import pytest
import torch
from timm.data import create_transform

from pipeline.checks import pixels
from pipeline.models import probes


@pytest.mark.parametrize("extra", range(8))
def test_the_allowance_covers_only_a_remainder_of_three(extra):
    transform = create_transform(224, crop_pct=0.9)
    for image in (probes.image(248 + extra, 248), probes.image(248, 248 + extra)):
        same = torch.equal(transform(image), pixels._with_floored_crop(transform, image))
        assert same == ((248 + extra - 224) % 4 != 3)


@pytest.mark.parametrize(("crop", "crop_pct"), [(224, 0.9), (384, 1.0)])
def test_probes_meet_every_crop_remainder_on_both_axes(crop, crop_pct):
    resize = create_transform(crop, crop_pct=crop_pct).transforms[0]
    resized = [resize(image) for image in probes.of_many_shapes(resize.size)]
    assert {(image.width - crop) % 4 for image in resized} == {0, 1, 2, 3}
    assert {(image.height - crop) % 4 for image in resized} == {0, 1, 2, 3}
