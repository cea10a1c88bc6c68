import sys

# onnxruntime has no wheel for these Pythons, so the extra `all` leaves it out.
collect_ignore_glob = ["test_*.py"] if sys.version_info >= (3, 15) else []
