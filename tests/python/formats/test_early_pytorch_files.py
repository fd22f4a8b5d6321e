"""What PyTorch wrote before 0.4, judged by today's torch.load."""

import collections

import pytest
from format_checks import assert_holds, numbers

import tensorkeep as tk

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning:.*torch.*", "ignore:TypedStorage", "ignore::DeprecationWarning"
)


@pytest.fixture
def early(torch):
    import early_pytorch

    return early_pytorch


def loaded(torch, path):
    return {name: tensor.detach().numpy() for name, tensor in torch.load(path, weights_only=False).items()}


def test_the_tar_format_of_torchvisions_resnets(torch, early, tmp_path):
    matrix, parameter = torch.from_numpy(numbers(4, 6)), torch.nn.Parameter
    state = collections.OrderedDict(
        plain=matrix,
        view=matrix[1:, 2:].T,
        argument=early.Reduced(parameter, (torch.ones(3),)),
        state=early.Reduced(parameter, (), (torch.ones(2, 2), None, None, True, False)),
    )
    early.save_tar(state, tmp_path / "resnet.pth")
    assert tk.list_tensors(tmp_path).format == "pytorch"
    assert_holds(tmp_path / "resnet.pth", loaded(torch, tmp_path / "resnet.pth"))


def test_tensors_that_are_pickled_as_objects_with_a_state(torch, early, tmp_path):
    storage = torch.from_numpy(numbers(4, 6)).storage()
    tensor = early.Reduced(torch.FloatTensor, (), (storage, 2, (3, 2), (6, 1)))
    state = {"plain": tensor, "parameter": early.Reduced(torch.nn.Parameter, (tensor,))}
    torch.save(state, tmp_path / "vgg.pth", _use_new_zipfile_serialization=False)
    assert_holds(tmp_path / "vgg.pth", loaded(torch, tmp_path / "vgg.pth"))
