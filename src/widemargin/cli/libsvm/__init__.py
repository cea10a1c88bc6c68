"""``wm-svm-train``, ``wm-svm-predict`` and ``wm-svm-scale``, which stand in for LIBSVM's programs.

They take the same flags and files, and print the lines that scripts such as ``grid.py`` parse.
"""
