"""The devices that the array engine is tested on. Those whose library is missing are skipped."""

import pytest

from widemargin.engines.array_api.device import Device


@pytest.fixture(params=["strict", "torch-cpu", "torch-cuda", "cupy"])
def device(request, monkeypatch):
    if request.param == "strict":  # Its second device refuses to turn into NumPy by accident.
        xp = pytest.importorskip("array_api_strict")
        return Device(xp, xp.Device("device1"))
    if request.param == "cupy":
        cupy = pytest.importorskip("cupy")
        if not cupy.cuda.is_available():
            pytest.skip("There is no CUDA device.")
        return Device.of(cupy.zeros(1))
    torch = pytest.importorskip("torch")
    name = request.param.removeprefix("torch-")
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("There is no CUDA device.")
    monkeypatch.setattr(Device, "is_cpu", False)  # Else the CPU engine would take the tensors.
    return Device.of(torch.zeros(1, device=name))
