"""`train`, which picks the estimator for a table's target, and fits it."""

from typing import Any

from widemargin.recipe.dataset import read_dataset
from widemargin.recipe.estimators import ESTIMATORS
from widemargin.recipe.multioutput import AutoMultiOutput, has_several_targets
from widemargin.recipe.options import Options
from widemargin.runtime import Deadline


def train(
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    test: Any = None,
    groups: Any = None,
    order: Any = None,
    **options: Any,
) -> Any:
    """Prepare the data, tune a support vector machine, score it on held-out rows and fit it.

    This is what ``widemargin train`` runs. It picks `AutoSVC` or `AutoSVR` by the target, and fits
    it. The score comes from rows that neither the preparation nor the search saw: those of `test`,
    a held-out fifth, or every row of a small table, by nested cross-validation. The model that is
    returned is fitted to all the rows of `X`.

    Parameters
    ----------
    X : data frame, dict of columns, array or sparse matrix of shape (n_rows, n_columns)
        A table may hold numbers, categories, dates, ids, free text and missing values.
    y : array-like of shape (n_rows,) or (n_rows, n_targets), str, or list of str
        Labels or quantities, or the name of the column of `X` that holds them. Rows where it is
        missing are left out. Several columns or names give an `AutoMultiOutput`.
    sample_weight : str or array-like of shape (n_rows,), optional
        A column's name, or values. They weigh the search, the fits and the scores.
    test : tuple of (X, y), or a table that has the target's column, optional
        Rows to score on. All of `X` is then used for training.
    groups : str or array-like of shape (n_rows,), optional
        A column's name, or values. Rows of one group are never split between training and scoring.
    order : str, array-like of shape (n_rows,) or True, optional
        A column's name, or times, or True for the order of the rows. Every score then comes from
        rows that are later than those trained on.
    split : {"auto", "random"}, default="auto"
        Without `groups` and `order`, "auto" looks for related rows, such as one patient's visits,
        that would make a random split overestimate the score, and then gives both scores. Equal
        rows stay on one side of the split either way.
    task : {"classification", "regression", "anomaly"}, optional
        By default the values of `y` decide. "anomaly" needs no `y`, and fits `AutoOneClassSVM`.
    columns : dict, optional
        The kind of some columns: "number", "category", "date", "text", "sequence", "vector",
        "id" or "ignore".
    decimal : {".", ","}, optional
        The decimal mark of numbers written as text, where they do not show it.
    day_first : bool, optional
        Whether 03/04/2024 is in April, where the other dates do not show it.
    missing : list of str, optional
        The spellings of a missing value, in place of "NA", "null" and the like.
    check_input : bool, default=True
        Whether the model refuses later rows in which most of a column is unreadable, newly missing
        or wrong by an order of magnitude.
    scale : str, default="auto"
        How numbers are scaled, as in `TableTransformer`. "auto" chooses by validation, and for
        spectra also tries the standard normal variate and derivatives.
    kernel : str or kernel object, default="auto"
        "rbf", "linear", "poly", "sigmoid", "tanimoto", "minmax", or a kernel from
        `widemargin.kernels`, which sees the scaled features. "auto" learns a scale for each column,
        and chooses among the RBF kernel, the Laplacian kernel and their sum. For many columns of
        bits or counts it also tries Tanimoto and MinMax. If `gamma` is given, it means "rbf".
    C, gamma : float, optional
        For the scaled data. Each is tuned unless it is given.
    degree : int, default=3
    coef0 : float, default=0.0
    folds : int, default=5
    metric : str, optional
        The headline: "accuracy", "balanced_accuracy", "f1_macro", "roc_auc" or "cost"; "r2",
        "rmse" or "mae". By default accuracy or R², balanced accuracy if a class dominates, and
        the cost if `class_weight` is a dict.
    class_weight, probability, positive, threshold
        As in `AutoSVC`.
    n_permutations : int, default=0
        If positive, ``summary.p_value`` comes from a permutation test with this many permutations.
    epsilon : float, optional
        As in `AutoSVR`.
    false_alarms : float, default=0.01
        As in `AutoOneClassSVM`.
    landmarks : bool, optional
        Whether to approximate on landmarks. By default only if an exact fit would take too long.
    n_landmarks : int, optional
    device : str, optional
        Where to fit, such as "cuda"; the search stays on the CPU. Needs CuPy or PyTorch.
    scheduler : str, optional
        The address of a Dask scheduler to work on.
    max_time : float, optional
        Seconds. The search is cut short to leave time for the fits.
    n_jobs : int, optional
        Threads; by default every allowed core.
    random_state : int, RandomState or None, default=0
    verbose : bool, default=False
        Whether to report the steps and the time left on standard error.

    Returns
    -------
    AutoSVC, AutoSVR, AutoOneClassSVM or AutoMultiOutput
        It predicts from data like `X`; its ``summary`` says what was done and how well.
    """
    settings = Options.of(options)
    if settings.task != "anomaly" and has_several_targets(X, y):
        model = AutoMultiOutput(options)
        return model.fit(X, y, sample_weight, test=test, groups=groups, order=order)
    deadline = Deadline(settings.max_time)
    dataset = read_dataset(X, y, sample_weight, groups, order, settings)
    task = dataset.target.task
    return ESTIMATORS[task](**settings.for_task(task))._fit(dataset, test, deadline)
