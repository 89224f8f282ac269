"""Whole reductions of ordinary scripts, against an invented library with planted faults."""

from oracle import run, shrink

TRAINING = '''
"""Trains a tagger."""
import argparse
import logging
from dataclasses import dataclass, field

import nets
from nets import Module, Scale

log = logging.getLogger("tagger")


@dataclass
class Config:
    width: int = 12
    epochs: int = 3
    mode: str = "edge"
    factors: list = field(default_factory=lambda: [2, 3])


class Block(Module):
    def __init__(self, config, factor):
        super().__init__()
        self.scale = Scale(factor)
        self.config = config

    def forward(self, row):
        row = self.scale(row)
        if self.training:
            return row
        return nets.pad(row, self.config.width, mode=self.config.mode, fill=1)


class Tagger(Module):
    def __init__(self, config):
        super(Tagger, self).__init__()
        self.blocks = [Block(config, factor) for factor in config.factors]

    def eval(self):
        for block in self.blocks:
            block.eval()
        return super().eval()

    def forward(self, row):
        for block in self.blocks:
            row = block(row)
        return row


def batches(count: int):
    for start in range(count):
        yield list(range(start, start + 10))


def train(model, config):
    total = 0
    for epoch in range(config.epochs):
        for number, row in enumerate(batches(5)):
            total += sum(model(row))
            if number % 2:
                continue
            log.info("step %d", number)
        print(f"epoch {epoch}: {total}")
    return total


def evaluate(model):
    model.eval()
    return max(sum(model(row)) for row in batches(2))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--resume")
    args = parser.parse_args([])
    config = Config(epochs=args.epochs)
    model = Tagger(config)
    if args.resume:
        model = nets.load(args.resume)
    try:
        train(model, config)
    except KeyboardInterrupt:
        print("stopped")
    print(evaluate(model))


if __name__ == "__main__":
    main()
'''

CHECKPOINT = """
import nets

class Net(nets.Module):
    def __init__(self, factor, offset):
        super().__init__()
        self.scale = nets.Scale(factor)
        self.offset = offset

    def forward(self, row):
        return [value + self.offset for value in self.scale(row)]

class Trainer:
    def __init__(self, model, path):
        self.model = model
        self.path = path
        self.best = None

    def validate(self):
        return sum(self.model(list(range(20))))

    def fit(self, epochs):
        for epoch in range(epochs):
            loss = self.validate()
            if self.best is None or loss < self.best:
                self.best = loss
                nets.save(self.model, self.path)
        self.model = nets.load(self.path)
        return self.validate()

print(Trainer(Net(2, 1), "best.pt").fit(3))
"""

WRONG_VALUE = """
import nets

class Meter:
    def __init__(self, name):
        self.name = name
        self.values = []

    def update(self, value):
        self.values.append(value)

    def result(self):
        return nets.mean(self.values)

def losses(steps):
    model = nets.Scale(2)
    return [model([step])[0] for step in range(steps)]

def main():
    meter = Meter("loss")
    seen = losses(40)
    assert len(seen) == 40
    for loss in seen:
        meter.update(loss)
    expected = sum(seen) / len(seen)
    print(meter.name, meter.result())
    assert abs(meter.result() - expected) < 1e-06, "the mean is wrong"

main()
"""


def test_a_call_deep_in_a_model_comes_out_by_itself_in_a_few_trials():
    shrunk = shrink(TRAINING)
    assert shrunk.lines == ["import nets", "nets.pad([0], 12, mode='edge')"]
    assert shrunk.trials < 40


def test_the_statement_that_wrote_the_failing_calls_file_stays():
    shrunk = shrink(CHECKPOINT)
    assert shrunk.lines == ["import nets", "nets.save(nets.Module(), 'best.pt')", "nets.load('best.pt')"]


def test_a_wrong_value_keeps_its_check_and_the_call_that_makes_it():
    shrunk = shrink(WRONG_VALUE)
    assert len(shrunk.lines) <= 6
    assert "nets.mean(" in shrunk.text
    assert shrunk.lines[-1].endswith("< 1e-06, 'the mean is wrong'")
    assert run(shrunk.text, is_bad=False) is None
    assert isinstance(run(shrunk.text, is_bad=True), AssertionError)


def test_without_a_good_side_the_failing_call_keeps_all_its_arguments():
    shrunk = shrink(TRAINING, has_good_side=False)
    assert shrunk.lines[-1].endswith(", 12, mode='edge', fill=1)")
    assert len(shrunk.lines) <= 4


def test_a_dataset_of_objects_that_have_no_text_becomes_its_list():
    shrunk = shrink(
        "import nets\nclass Layers:\n    def __init__(self):\n        self.rows = []\n"
        "        self.rows.append(nets.Module())\n    def __len__(self):\n        return len(self.rows)\n"
        "    def __getitem__(self, i):\n        return self.rows[i]\n"
        "nets.save(next(iter(Layers())), 'a')\nnets.load('a')"
    )
    assert shrunk.lines == ["import nets", "nets.save(next(iter([nets.Module()])), 'a')", "nets.load('a')"]


def test_a_valid_box_that_is_wrongly_refused_is_not_turned_into_an_invalid_one():
    shrunk = shrink("import nets\ntop = 56\nheight = 7\nprint(top)\nnets.frame(top, top + height, 3)")
    assert shrunk.lines == ["import nets", "nets.frame(56, 63, 3)"]
