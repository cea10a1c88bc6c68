import numpy as np
import onnxruntime
import pytest
import skl2onnx
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import widemargin as wm
from tests.io.problems import problem

LAPLACIAN = wm.kernels.Laplacian(0.3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("estimator", "labels", "second_output"),
    [
        (wm.SVC(probability=True), ["a", "b", "c"], "predict_proba"),
        (wm.NuSVC(kernel=LAPLACIAN), [3, 5, 7], "decision_function"),
        (wm.SVCCV([1], [0.2]), [0, 1, 1], "decision_function"),
        (wm.SVR(kernel=LAPLACIAN), [0.5, 1, 3], None),
        (wm.OneClassSVM(), [0, 0, 0], "decision_function"),
    ],
)
def test_an_estimator_at_the_end_of_a_pipeline(estimator, labels, second_output, dtype):
    X, y, new = problem()
    model = make_pipeline(PCA(4), estimator).fit(X, np.array(labels)[y])
    new = new.astype(dtype)
    exported = skl2onnx.to_onnx(model, new[:1])
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    assert not any(map(len, session.run(None, {"X": new[:0]})))
    found = session.run(None, {"X": new})
    if second_output is None:
        np.testing.assert_allclose(found[0][:, 0], model.predict(new), atol=1e-5)
        return
    assert found[0].ravel().tolist() == model.predict(new).tolist()
    expected = getattr(model, second_output)(new)
    np.testing.assert_allclose(
        found[1] if expected.ndim == 2 else found[1][:, -1], expected, atol=1e-5
    )


def test_options():
    X, y, new = problem()
    model = wm.SVC(probability=True).fit(X, y)
    exported = skl2onnx.to_onnx(model, X, options={"zipmap": False, "raw_scores": True})
    found = onnxruntime.InferenceSession(exported.SerializeToString()).run(None, {"X": new})
    np.testing.assert_allclose(found[1], model.decision_function(new), atol=1e-9)
    with pytest.raises(ValueError, match="no option 'nocl'"):
        skl2onnx.to_onnx(model, X, options={"nocl": True})
