import pytest


@pytest.fixture(params=["onnx", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def runner(request):
    """Makes a function of the inputs from a model and a build's settings."""
    from tests.compiler.onnx import models

    if request.param == "tensorrt":
        request.getfixturevalue("tensorrt")
    return getattr(models, f"in_{request.param}")
