# %% imports
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, confusion_matrix
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

# %% settings
RANDOM_STATE = 7
N_CUSTOMERS = 240
COLUMNS = ["tenure", "spend", "tickets", "logins"]
RECIPES = {"log": np.log1p, "sqrt": np.sqrt}


# %% data
def customers(n):
    rs = np.random.RandomState(RANDOM_STATE)
    tenure = rs.gamma(2.0, 12.0, n)
    spend = rs.lognormal(3.0, 0.9, n)
    tickets = rs.poisson(1.5, n)
    logins = rs.poisson(20, n)
    risk = 1.5 - 0.05 * tenure - 0.5 * np.log(spend) + 0.7 * tickets
    left = rs.uniform(size=n) < 1 / (1 + np.exp(-risk))
    return np.column_stack([tenure, spend, tickets, logins]), left.astype(int)


X, y = customers(N_CUSTOMERS)
X_train, X_test, y_train, y_test = train_test_split(
    X, y, test_size=0.25, stratify=y, random_state=RANDOM_STATE
)
print("train", X_train.shape, "churn rate", y_train.mean().round(2))


# %% model
class Unskew(TransformerMixin, BaseEstimator):
    def __init__(self, plan=None):
        self.plan = plan

    def fit(self, X, y=None):
        self.steps_ = [(COLUMNS.index(c), how) for c, how in (self.plan or {}).items()]
        return self

    def transform(self, X):
        X = np.array(X, dtype=float)
        for column, how in self.steps_:
            X[:, column] = RECIPES[how](X[:, column])
        return X


pipeline = Pipeline([
    ("unskew", Unskew()),
    ("scale", StandardScaler()),
    ("clf", LogisticRegression(solver="liblinear", random_state=RANDOM_STATE)),
])
grid = {
    "unskew__plan": [None, {"spend": "log"}, {"spend": "log", "tenure": "sqrt"}],
    "clf__C": [0.1, 1.0],
}

# %% search
folds = StratifiedKFold(3, shuffle=True, random_state=RANDOM_STATE)
search = GridSearchCV(pipeline, grid, cv=folds, scoring="roc_auc")
search.fit(X_train, y_train)
results = search.cv_results_
for i in np.argsort(results["rank_test_score"]):
    print(f"{results['mean_test_score'][i]:.3f}", results["params"][i])

# %% held-out check
predicted = search.predict(X_test)
print("balanced accuracy", round(balanced_accuracy_score(y_test, predicted), 3))
print(confusion_matrix(y_test, predicted))
for column, weight in zip(COLUMNS, search.best_estimator_["clf"].coef_[0]):
    print(f"{column:>8} {weight:+.2f}")

# %% whom to call
risk = search.predict_proba(X_test)[:, 1]
for threshold in (0.3, 0.5, 0.7):
    called = risk >= threshold
    caught = int(y_test[called].sum())
    wasted = int(called.sum()) - caught
    print(f"above {threshold}: {caught} leavers reached, {wasted} calls wasted")
