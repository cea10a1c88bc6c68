"""``widemargin run`` beside ``python``, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import widemargin as wm

RUN = ["-m", "widemargin", "run"]

PICKLING = """
import atexit, collections, multiprocessing, pickle, threading

Result = collections.namedtuple("Result", "score")

def show():
    print(pickle.loads(pickle.dumps(Result(2))))

def show_after_the_script():
    threading.main_thread().join()
    show()

if __name__ == "__main__":
    for method in sorted({"spawn", "forkserver"} & set(multiprocessing.get_all_start_methods())):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map(Result, [1]))
    threading.Thread(target=show_after_the_script).start()
    atexit.register(show)
"""
ENVIRONMENT = """
import sys
print(__name__, __file__, __spec__, sys.argv, sys.path, "numpy" in sys.modules)
print(sys.excepthook is sys.__excepthook__)
sys.exit(3)
"""


@pytest.fixture
def execute(tmp_path):
    def execute(command, source):
        (tmp_path / "script.py").write_text(source)
        environment = os.environ | {"PYTHONPATH": str(Path(wm.__file__).parents[1])}
        words = [sys.executable, *command, "script.py", "--help", "-x", "1"]
        options = {"capture_output": True, "text": True, "input": "", "timeout": 300}
        done = subprocess.run(words, env=environment, cwd=tmp_path, check=False, **options)
        return done.returncode, done.stdout, done.stderr

    return execute


@pytest.mark.parametrize(
    ("source", "status"),
    [(PICKLING, 0), (ENVIRONMENT, 3), ("input()", 1), ("raise ValueError('its own')", 1), ("(", 1)],
    ids=["pickling", "environment", "end of input", "exception", "syntax"],
)
def test_a_script_behaves_as_under_python(source, status, execute):
    expected = execute([], source)
    assert expected[0] == status
    assert execute(RUN, source) == expected


@pytest.mark.parametrize(
    "first", ["import sklearn.calibration", "from widemargin import LinearSVC"]
)
def test_a_script_gets_our_estimators_and_its_own_thread_limit(first, execute):
    source = f"""
import os
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
{first}
from sklearn.svm import *
import threadpoolctl, sklearn.svm, widemargin
print({{kind.__module__.split(".")[0] for kind in (SVC, NuSVC, SVR, NuSVR, OneClassSVM)}})
print({{pool["num_threads"] for pool in threadpoolctl.threadpool_info()}})
widemargin.unpatch_sklearn()
print(sklearn.svm.SVC.__module__.split(".")[0])
"""
    assert execute(RUN, source) == (0, "{'widemargin'}\n{1}\nsklearn\n", "")
