"""What travels between the host and a device, and what is said when a device cannot serve."""

import array_api_strict as xp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import widemargin as wm
from benchmarks import gpu
from tests import reference
from tests.engines.contract import problem
from widemargin.engines import ArrayData, DeviceRows
from widemargin.engines.array_api.device import Device, check_device
from widemargin.solver import Route


def test_little_over_half_of_a_gram_block_is_downloaded(device):
    X, kernel, rows = problem(1300)[0], wm.kernels.RBF(0.3), np.arange(1300)[::-1].copy()
    engine = ArrayData(DeviceRows(device, device.put(X))).engine(kernel)
    with gpu.transfers() as seen:
        gram = engine.submatrix(rows, rows)
    assert_allclose(gram, kernel(X[rows]), atol=1e-13)
    assert sum(seen["down"]) < 0.6 * gram.nbytes


def test_class_pairs_share_their_calls_and_coefficients_stay_on_the_device(device):
    X, y, _ = problem(800, n_classes=40)
    rows = device.put(X)
    with gpu.transfers() as seen:
        model = wm.SVC().fit(rows, y)
    assert len(seen["down"]) < 780 / 8
    with gpu.transfers() as first:
        model.predict(rows[:10, :])
    with gpu.transfers() as second:
        predicted = model.predict(rows[:10, :])
    coefficients = model.expansion_.coefficients
    assert sum(first["up"]) < 0.2 * coefficients.toarray().nbytes
    assert sum(second["up"]) < 500
    assert (device.get(predicted) == model.predict(X[:10])).all()


def test_a_linear_kernel_keeps_its_primal_start(device):
    X, y, _ = problem(5200)
    model = wm.SVC(kernel="linear").fit(device.put(X), y)
    assert Route.PRIMAL_START in model._routes
    assert reference.violation(model, X, y) <= model.tol


def test_a_device_is_checked_before_any_work(device):
    check_device(device, (1000, 10))
    with pytest.raises(MemoryError, match=r"out of memory. A fit .* needs about 2.4e\+08 GB"):
        check_device(device, (10**12, 10**4))


def test_a_device_without_float64_is_refused():
    with pytest.raises(ValueError, match="has no float64"):
        check_device(Device(xp, xp.Device("no_float64")), (10, 2))


def test_running_out_of_memory_in_a_fit_gives_advice(device, monkeypatch):
    def full(*_, **__):
        raise RuntimeError("CUDA out of memory. Tried to allocate 20.00 MiB")

    X, y, _ = problem(50)
    monkeypatch.setattr(device.xp, "concat", full)
    with pytest.raises(MemoryError, match="use fewer rows, or fit on the CPU"):
        wm.SVC().fit(device.put(X), y)


def test_the_benchmark_runs(capsys):
    assert gpu.main(["wide", "linear", "--device", "strict", "--scale", "0.001"]) == 0
    assert "| linear | strict |" in capsys.readouterr().out


def test_an_array_of_another_library_is_asked_for_a_copy_in_main_memory():
    class OnAnAccelerator:
        def __dlpack__(self, *, dl_device=None, **options):
            if dl_device != (1, 0):  # DLPack's name for the CPU
                raise BufferError("NumPy cannot read this device's memory.")
            return np.arange(3.0).__dlpack__(**options)

    np.testing.assert_array_equal(Device(np, "accelerator").get(OnAnAccelerator()), [0, 1, 2])
