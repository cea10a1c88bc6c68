"""LIBSVM's three commands, against LIBSVM's own library."""

import os
import re
import warnings

import numpy as np
import pytest
from libsvm import svmutil
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from tests.io.problems import problem
from tests.io.test_libsvm_model import libsvm_predict, serial_libsvm  # noqa: F401
from widemargin.cli.libsvm import predict, scale, train

# Both solvers go far enough that their models differ by much less than a wrong flag would make.
TIGHT = "-e 1e-7"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(capfd):
    def run(command, line):
        capfd.readouterr()
        command.main(line.split())
        return capfd.readouterr().out

    return run


def write_data(svm_type=0, kernel_type=2, n_classes=3):
    """Write the files "train" and "test", whose labels first appear out of order."""
    X, y, new = problem("SVC" if svm_type < 2 else "SVR", n_classes)
    X, y = X[X.any(axis=1)], y[X.any(axis=1)]
    y = np.array([7, -1, 2])[y] if svm_type < 2 else y
    for name, rows in ("train", X), ("test", new[new.any(axis=1)][:60]):
        if kernel_type == 4:
            rows = np.column_stack([1 + np.arange(len(rows)), (1 + rows @ X.T / 5) ** 2])
        dump_svmlight_file(rows, y[: len(rows)], name, zero_based=kernel_type == 4)


def libsvm_train(options):
    data = svmutil.svm_problem(*svmutil.svm_read_problem("train"), isKernel="-t 4" in options)
    model = svmutil.svm_train(data, f"-q {options}")
    if "-v" not in options:
        svmutil.svm_save_model("theirs", model)
    return model


def header(path):
    with open(path) as stream:
        lines = stream.read().partition("SV\n")[0].splitlines()
    return {line.split()[0]: line.split()[1:] for line in lines}


def assert_same_model():
    rows = svmutil.svm_read_problem("test")[1]
    ours, theirs = libsvm_predict("train.model", rows), libsvm_predict("theirs", rows)
    assert ours[2] == theirs[2]
    assert theirs[1][:, 0].std() > 0.05
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-3)
    assert header("train.model").keys() == header("theirs").keys()


@pytest.mark.parametrize("kernel_type", range(5))
@pytest.mark.parametrize("svm_type", range(5))
def test_every_type_and_kernel(svm_type, kernel_type, run):
    write_data(svm_type, kernel_type)
    shape = {1: "-d 2 -r 1", 3: "-g 0.02 -r -0.5"}.get(kernel_type, "")
    options = f"-s {svm_type} -t {kernel_type} -c 3 -n 0.7 -p 0.2 {shape} {TIGHT}"
    if (svm_type, kernel_type) in ((2, 0), (2, 3)):  # Rows around the origin leave these flat.
        X, y = load_svmlight_file("train")
        dump_svmlight_file(X.toarray() + 1, y, "train", zero_based=False)
    libsvm_train(options)
    assert run(train, f"-q {options} train") == ""
    assert_same_model()

    printed = run(predict, "test theirs out")
    truth, rows = svmutil.svm_read_problem("test")
    expected = libsvm_predict("theirs", rows)[0]
    np.testing.assert_allclose(np.loadtxt("out"), expected, atol=1e-9)
    accuracy, error, correlation = svmutil.evaluations(truth, expected.tolist())
    if svm_type < 3:
        right = round(0.6 * accuracy)
        assert printed == f"Accuracy = {accuracy:g}% ({right}/60) (classification)\n"
    else:
        assert printed == (
            f"Mean squared error = {error:g} (regression)\n"
            f"Squared correlation coefficient = {correlation:g} (regression)\n"
        )


@pytest.mark.parametrize("svm_type", [0, 1])
def test_class_weights_act_on_c_svc_alone(svm_type, run):
    write_data()
    libsvm_train(options := f"-s {svm_type} -w-1 5 -w7 0.3 {TIGHT}")
    run(train, f"{options} train")
    assert_same_model()


@pytest.mark.parametrize("svm_type", range(5))
def test_the_log_gives_libsvms_figures(svm_type, run, folder):
    write_data(svm_type)
    ours = run(train, f"-s {svm_type} {TIGHT} train")
    lines = []
    parameters = svmutil.svm_parameter(f"-s {svm_type} {TIGHT}")
    parameters.print_func = svmutil.PRINT_STRING_FUN(lambda text: lines.append(text.decode()))
    svmutil.svm_train(svmutil.svm_problem(*svmutil.svm_read_problem("train")), parameters)
    pattern = re.compile(r"\b(?:obj|rho|nSV|nBSV|nu|C) = ([-\d.]+)")
    found, expected = (np.array(pattern.findall(log), float) for log in (ours, "".join(lines)))
    assert len(expected) >= 4
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=1e-4)


def test_probabilities_of_classes(run, folder):
    write_data()
    run(train, "-b 1 train")
    assert "disabled in prediction" in run(predict, "test train.model out")
    run(predict, "-b 1 test train.model out")
    labels, probabilities, order = libsvm_predict(
        "train.model", svmutil.svm_read_problem("test")[1], True
    )
    assert (folder / "out").read_text().split("\n")[0].split() == ["labels", *map(str, order)]
    expected = np.column_stack([labels, probabilities[:, :3]])
    np.testing.assert_allclose(np.loadtxt("out", skiprows=1), expected, atol=5e-3)


def test_probabilities_of_one_class(run):
    write_data(2)
    libsvm_train("-s 2 -b 1")
    run(predict, "-b 1 test theirs out")
    labels, probabilities, _ = libsvm_predict("theirs", svmutil.svm_read_problem("test")[1], True)
    expected = np.column_stack([labels, probabilities[:, :2]])
    np.testing.assert_allclose(np.loadtxt("out", skiprows=1), expected, atol=1e-9)
    # Rows on the margin fall on either side by rounding, so both sets of marks use LIBSVM's values.
    decisions = libsvm_predict("theirs", svmutil.svm_read_problem("train")[1])[1][:, 0]
    marks = np.array(header("theirs")["prob_density_marks"], float)
    np.testing.assert_allclose(train.density_marks(decisions), marks, atol=1e-3)
    run(train, "-s 2 -b 1 train")
    assert len(header("train.model")["prob_density_marks"]) == len(marks)


def test_the_noise_of_a_regression(run):
    write_data(3)
    libsvm_train("-s 3 -b 1")
    run(train, "-s 3 -b 1 train")
    sigma = float(header("train.model")["probA"][0])
    assert sigma == pytest.approx(float(header("theirs")["probA"][0]), rel=0.25)  # Folds differ.
    assert f"sigma={sigma:g}\n" in run(predict, "-b 1 test train.model out")


@pytest.mark.parametrize("options", ["-s 0", "-s 0 -t 4", "-s 3"])
def test_leaving_one_out_gives_libsvms_score(options, run, folder):
    # With more classes, LIBSVM's shuffle would decide the tied votes.
    write_data(int(options[3]), 4 if "-t 4" in options else 2, n_classes=2)
    expected = libsvm_train(f"{options} -v 100 {TIGHT}")
    printed = run(train, f"{options} -v 100 {TIGHT} train")
    score = re.match(r"Cross Validation (Accuracy|Mean squared error) = ([\d.]+)%?\n", printed)
    assert float(score[2]) == pytest.approx(expected, rel=1e-4)
    assert not (folder / "train.model").exists()


def test_a_fold_may_lack_a_weighted_class(run, folder):
    (folder / "train").write_text("".join(f"{n // 6} 1:{n + 9 * (n // 6)}\n" for n in range(13)))
    assert run(train, "-w2 3 -g 0.05 -v 3 train") == "Cross Validation Accuracy = 92.3077%\n"


def test_the_weights_of_a_repeated_label_are_multiplied(run):
    write_data()
    libsvm_train(options := f"-w7 2 -w7 3 -w+7 0.5 -w2 0.1 -w2 2 {TIGHT}")
    run(train, f"{options} train")
    assert_same_model()


def test_folds_without_a_model_give_a_warning_and_a_score(folder, capfd):
    # Each point is in both classes, so no ν leaves a margin.
    lines = [f"{label} 1:{n % 3}\n" for n in range(12) for label in (1, 1, -1)]
    (folder / "train").write_text("".join(lines))
    with warnings.catch_warnings(action="always"):
        train.main(["-s", "1", "-t", "0", "-n", "0.3", "-v", "3", "train"])
    printed = capfd.readouterr()
    assert printed.out == "Cross Validation Accuracy = 66.6667%\n"
    assert "scored by a constant prediction. The margin" in printed.err


def test_one_row_of_a_precomputed_kernel(run, folder):
    (folder / "train").write_text(
        "1 0:1 1:4 2:0.5 3:0.5\n-1 0:2 1:0.5 2:4 3:1\n-1 0:3 1:0.5 2:1 3:4\n"
    )
    (folder / "test").write_text("1 0:1 1:4 2:0.5 3:0.5\n")
    run(train, "-t 4 train")
    assert run(predict, "test train.model out").startswith("Accuracy = 100%")


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/stdout")
def test_predictions_go_to_a_redirected_standard_output(run, folder):
    write_data()
    run(train, "train")
    score = run(predict, "test train.model out")
    assert run(predict, "test train.model /dev/stdout") == (folder / "out").read_text() + score


def test_a_range_file_with_index_zero_gets_a_warning(run, folder):
    (folder / "train").write_text("1 0:2 1:7\n-1 0:4 1:5\n")
    assert run(scale, "train") == "1 0:-1 1:1 \n-1 0:1 1:-1 \n"
    with pytest.raises(UserWarning, match="only with wm-svm-scale"):
        run(scale, "-s ranges train")


def test_constant_features_are_all_dropped(run, folder):
    (folder / "train").write_text("1 1:7\n-1 1:7\n")
    assert run(scale, "train") == "1 \n-1 \n"


def test_scaling_and_restoring(run, folder):
    (folder / "train").write_text("1 1:2 2:7 3:-4 5:1\n-1 1:4 2:7\n+1 1:3 2:7 3:4\n")
    (folder / "test").write_text("3 1:6 2:1 4:9\n")
    scaled = run(scale, "-s ranges -y 0 1 train")
    assert scaled == "1 1:-1 3:-1 5:1 \n0 1:1 5:-1 \n1 3:1 5:-1 \n"
    assert (folder / "ranges").read_text() == "y\n0 1\n-1 1\nx\n-1 1\n1 2 4\n3 -4 4\n5 0 1\n"
    assert run(scale, "-r ranges test") == "2 1:3 5:-1 \n"
    assert run(scale, "-l 0 train") == "1 5:1 \n-1 1:1 3:0.5 \n1 1:0.5 3:1 \n"


@pytest.mark.parametrize(
    ("command", "line", "message"),
    [
        (train, "-s 7 train", "-s takes a number from 0 to 4"),
        (train, "-c ten train", "-c takes a number, not 'ten'"),
        (train, "-x 1 train", "Unknown option: -x"),
        (train, "-v 1 train", "2 folds or more"),
        (train, "-t 4 train", "starts with 0:n"),
        (train, "train train", "would overwrite"),
        (train, "absent", "absent: No such file"),
        (predict, "-b 1 test theirs out", "Train it with -b 1"),
        (scale, "-r theirs test", "as a range file"),
        (scale, "-l 1 test", "lower limit"),
    ],
)
def test_a_mistake_is_named(command, line, message, capfd):
    write_data()
    libsvm_train("")
    with pytest.raises(SystemExit, match="1"):
        command.main(line.split())
    assert message in capfd.readouterr().err
