"""Files from before PyTorch 1.6, which PyTorch still writes but no longer opens without running their code."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline.formats import legacy_checkpoint
from tests.support import variants

DTYPES = [
    torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bfloat16, torch.float16,
    torch.float32, torch.float64, torch.complex64, torch.complex128,
]  # fmt: skip


def save(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


@given(st.dictionaries(st.text(), st.tuples(st.sampled_from(DTYPES), st.integers(0, 300)), max_size=40))
def test_every_tensor_and_view_survives(tmp_path_factory, shapes):
    tensors = {name: (torch.arange(3 * rows) % 7).to(dtype).view(rows, 3) for name, (dtype, rows) in shapes.items()}
    content = {"whole": tensors, "views": [tensor[1:].T for tensor in tensors.values()], "other": (1, 2, 3, 4, None)}
    with legacy_checkpoint.repacked(save(content, tmp_path_factory.getbasetemp() / "old.pth")) as zipped:
        loaded = torch.load(zipped, weights_only=True)
    assert loaded.pop("other") == content.pop("other")
    torch.testing.assert_close(loaded, content, rtol=0, atol=0)
    assert not zipped.exists()


def test_a_file_that_is_cut_anywhere_is_called_damaged(tmp_path):
    whole = save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "old.pth").read_bytes()
    for length in range(0, len(whole), 3):
        (tmp_path / "cut.pth").write_bytes(whole[:length])
        with pytest.raises(pipeline.InputError, match="damaged"):
            pipeline.inspect(tmp_path / "cut.pth")


def test_a_whole_model_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(pipeline.InputError, match=r"(?s)a whole model.*state_dict"):
        pipeline.inspect(save(torch.nn.Linear(2, 2), tmp_path / "old.pth"))


def test_a_model_folder_of_that_age_is_refused_with_its_cause(command, photo_folder, tmp_path):
    model = variants.saved(tmp_path / "model", "test_resnet", {})
    (tmp_path / "model" / "model.safetensors").unlink()
    save(model.state_dict(), tmp_path / "model" / "pytorch_model.bin")
    for name in ("run", "evaluate"):
        run = command(name, "model", "--dataset", photo_folder)
        assert (run.status, "before PyTorch 1.6" in run.json["error"]["cause"]) == (2, True)
