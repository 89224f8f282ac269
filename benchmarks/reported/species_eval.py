"""Compare ridge probes on bird-call embeddings by top-1 and top-3 accuracy."""
import json

import torch
from torchmetrics.classification import MulticlassAccuracy, MulticlassConfusionMatrix

CFG = json.loads("""
{"seed": 17, "dim": 16, "train": 200, "valid": 97, "batch": 32,
 "spread": 2.0, "penalties": [0.1, 10.0, 1000.0]}
""")
SPECIES = ["wren", "robin", "swift", "heron", "finch", "rook", "teal"]


def sample(centres, count):
    labels = torch.arange(count) % len(SPECIES)
    labels = labels[torch.randperm(count)]
    noise = CFG["spread"] * torch.randn(count, CFG["dim"])
    return centres[labels] + noise, labels


def fit_probe(x, labels, penalty):
    onehot = torch.nn.functional.one_hot(labels, len(SPECIES)).float()
    gram = x.T @ x + penalty * torch.eye(x.shape[1])
    return torch.linalg.solve(gram, x.T @ onehot)


class Evaluator:
    def __init__(self, classes):
        self.scores = {
            "top1": MulticlassAccuracy(num_classes=classes),
            "top3": MulticlassAccuracy(num_classes=classes, top_k=3),
        }
        self.confusion = MulticlassConfusionMatrix(num_classes=classes)

    def add(self, probabilities, labels):
        for metric in self.scores.values():
            metric.update(probabilities, labels)
        self.confusion.update(probabilities, labels)

    def worst_mixup(self):
        table = self.confusion.compute().clone()
        table.fill_diagonal_(0)
        truth, guess = divmod(int(table.argmax()), len(SPECIES))
        return f"{SPECIES[truth]} as {SPECIES[guess]}"

    def report(self):
        out = {name: round(m.compute().item(), 3) for name, m in self.scores.items()}
        out["mixup"] = self.worst_mixup()
        return out


def validate(weights, x, labels):
    evaluator = Evaluator(len(SPECIES))
    for start in range(0, len(x), CFG["batch"]):
        stop = start + CFG["batch"]
        probabilities = (x[start:stop] @ weights).softmax(dim=1)
        evaluator.add(probabilities, labels[start:stop])
    return evaluator.report()


def run():
    torch.manual_seed(CFG["seed"])
    centres = torch.randn(len(SPECIES), CFG["dim"])
    train = sample(centres, CFG["train"])
    valid = sample(centres, CFG["valid"])
    counts = torch.bincount(valid[1], minlength=len(SPECIES))
    for name, count in zip(SPECIES, counts.tolist()):
        print(f"{name}: {count} validation calls")
    reports = []
    for penalty in CFG["penalties"]:
        report = validate(fit_probe(*train, penalty), *valid)
        report["penalty"] = penalty
        print(json.dumps(report))
        reports.append(report)
    best = max(reports, key=lambda r: (r["top1"], r["top3"]))
    print("best penalty:", best["penalty"])


if __name__ == "__main__":
    run()
