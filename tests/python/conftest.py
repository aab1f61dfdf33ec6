import pytest
import torch


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(autouse=True)
def exact_products():
    """accelerate turns TF32 on for the whole process, which would blur eager's results in later tests."""
    yield
    torch.backends.cuda.matmul.allow_tf32 = False
