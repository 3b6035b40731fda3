import pytest


@pytest.fixture(autouse=True)
def without_compilers():
    """PyTensor takes longer to compile these small models than NumPy takes to sample them."""
    with pytest.importorskip("pytensor").config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield
