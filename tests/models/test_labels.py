from torchvision.models import Swin_T_Weights

from pipeline.models import labels


def test_imagenet_1k_has_torchvisions_order():
    theirs = Swin_T_Weights.DEFAULT.meta["categories"]
    ours = labels.display_names("imagenet-1k")
    # torchvision renames the second crane and the second maillot, and keeps only the first lemma.
    differing = [index for index, name in enumerate(ours) if not name.startswith(theirs[index])]
    assert differing == [134, 639]


def test_two_cranes_stay_two_classes():
    names = labels.display_names("imagenet-1k")
    assert (names[134], names[517]) == ("crane (n02012849)", "crane (n03126707)")
    assert names[0] == "tench, Tinca tinca"
    assert len(set(names)) == 1000


def test_imagenet_22k_is_distinct_and_lacks_only_the_teddy_bear():
    assert len(set(labels.display_names("imagenet-22k"))) == 21841
    assert labels.classes("imagenet-1k").keys() - labels.classes("imagenet-22k").keys() == {"n04399382"}
