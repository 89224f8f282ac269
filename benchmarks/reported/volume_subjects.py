"""Segment bright spheres in small 3D scans."""
import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Subject(dict):
    """One patient's volumes and notes."""

    def __init__(self, **fields):
        super().__init__()
        if "scan" not in fields:
            raise ValueError("a subject needs a scan")
        self.update(fields)

    @property
    def spatial_shape(self):
        return tuple(self["scan"].shape[1:])


class Cohort(Dataset):
    def __init__(self, count, side, seed):
        rng = torch.Generator().manual_seed(seed)
        axis = torch.arange(side, dtype=torch.float32)
        grid = torch.stack(torch.meshgrid(axis, axis, axis, indexing="ij"), dim=-1)
        self.subjects = []
        for number in range(count):
            centre = 2 + torch.rand(3, generator=rng) * (side - 4)
            mask = ((grid - centre).norm(dim=-1) < 2.2).float()[None]
            scan = mask + 0.3 * torch.randn(mask.shape, generator=rng)
            self.subjects.append(Subject(scan=scan, mask=mask, name=f"case{number:02d}"))

    def __len__(self):
        return len(self.subjects)

    def __getitem__(self, index):
        return self.subjects[index]


def tensors_of(item):
    """Takes a single subject or a batch from the loader."""
    scan, mask = item["scan"], item["mask"]
    if isinstance(item, Subject):
        scan, mask = scan.unsqueeze(0), mask.unsqueeze(0)
    return scan, mask


def dice(logits, mask):
    guess = logits.sigmoid()
    return (2 * (guess * mask).sum() + 1) / (guess.sum() + mask.sum() + 1)


def options():
    parser = argparse.ArgumentParser()
    parser.add_argument("--subjects", type=int, default=8)
    parser.add_argument("--side", type=int, default=8)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main(args):
    torch.manual_seed(args.seed)
    cohort = Cohort(args.subjects, args.side, args.seed)
    print("subjects:", len(cohort), "of shape", cohort[0].spatial_shape)
    net = nn.Sequential(nn.Conv3d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv3d(4, 1, 1))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.5)
    loader = DataLoader(cohort, batch_size=args.batch_size, shuffle=True)
    for epoch in range(args.epochs):
        for batch in loader:
            scan, mask = tensors_of(batch)
            loss = 1 - dice(net(scan), mask)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            scan, mask = tensors_of(cohort[0])
            print(f"epoch {epoch} dice on {cohort[0]['name']}: {dice(net(scan), mask):.3f}")


if __name__ == "__main__":
    main(options())
