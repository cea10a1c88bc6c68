"""What each technical term means. The terminal and the page show that beside the term."""

# Each metric's name and meaning. "{positive}" stands for the class that the model looks for.
METRICS = {
    "accuracy": ("Accuracy", "Share of rows that are predicted correctly"),
    "balanced_accuracy": ("Balanced accuracy", "Accuracy if all classes counted equally"),
    "f1_macro": ("Macro F1", "Precision and recall combined, averaged over the classes"),
    "precision": ("Precision", "Share of the predictions of {positive} that are correct"),
    "recall": ("Recall", "Share of the rows of {positive} that are found"),
    "roc_auc": ("ROC AUC", "How well the scores rank the rows: 1 is perfect, 0.5 is guessing"),
    "average_precision": ("Average precision", "Precision averaged over all thresholds"),
    "log_loss": ("Log loss", "Error of the probabilities: lower is better"),
    "cost": ("Cost per row", "Mean cost of the mistakes: lower is better"),
    "alarm_rate": ("Alarm rate", "Share of rows that are flagged as anomalies"),
    "r2": ("R²", "Share of the target's variance that is explained: 1 is perfect"),
    "rmse": ("Root mean squared error", "Typical error, with large errors counting more"),
    "mae": ("Mean absolute error", "Average size of an error"),
}

# The facts about a model, by their headings in `wording.facts`.
FACTS = {
    "Kernel": "How the model measures the similarity of two rows.",
    "C": "The penalty on training errors. A larger C fits the training rows more closely.",
    "gamma": "How fast similarity falls with distance. A larger gamma allows finer detail.",
    "epsilon": "Training errors up to this size are ignored.",
    "Support vectors": "The training rows that the model keeps, and compares each new row with.",
    "Landmarks": "A sample of rows that each new row is compared with, to approximate the model.",
    "Relevance": "The columns that move the predictions most, and their shares of the total.",
    "Significance": "The probability of a fit this good if no column were related to the target.",
}

# What the test rows of each split stand for, by its key in ``summary.scores_by_split``.
SPLITS = {
    "random": "Rows drawn at random, whose relatives may be among the training rows",
    "later rows": "Rows that come after all the training rows",
    "new samples": "Rows with no replicate or near copy among the training rows",
    "consecutive rows": "Whole stretches of the file, away from their neighbours",
}
NEW_GROUP = "Rows whose {column} does not occur in the training rows"

BY_SPLIT = "The score depends on how new rows are related to the training rows."
SIMILARITY = "Support vectors are the training rows that the model keeps. Similar ones count more."
ATTRIBUTIONS = {
    "shapley": "A Shapley value is a column's share of the difference from the typical row.",
    "swap": "A column's effect is what is lost when it takes the values of other rows.",
}
