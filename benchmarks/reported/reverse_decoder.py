"""A toy attention decoder that learns to reverse digit strings."""
from types import SimpleNamespace

import torch
import torch.nn as nn

hp = SimpleNamespace(vocab=12, bos=11, length=6, dim=16, heads=2, layers=2, batch=16, steps=8, lr=0.1)


class GatedDecoderLayer(nn.Module):
    def __init__(self, dim, heads):
        super().__init__()
        self.self_attn = nn.MultiheadAttention(dim, heads)
        self.cross_attn = nn.MultiheadAttention(dim, heads)
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(3))
        self.up = nn.Linear(dim, 4 * dim)
        self.down = nn.Linear(2 * dim, dim)

    def forward(self, tgt, memory, tgt_mask=None, memory_mask=None,
                tgt_key_padding_mask=None, memory_key_padding_mask=None):
        h = self.norms[0](tgt)
        tgt = tgt + self.self_attn(h, h, h, attn_mask=tgt_mask, key_padding_mask=tgt_key_padding_mask)[0]
        h = self.norms[1](tgt)
        tgt = tgt + self.cross_attn(
            h, memory, memory, attn_mask=memory_mask, key_padding_mask=memory_key_padding_mask
        )[0]
        h = nn.functional.glu(self.up(self.norms[2](tgt)), dim=-1)
        return tgt + self.down(h)


class Reverser(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(hp.vocab, hp.dim)
        self.places = nn.Parameter(0.1 * torch.randn(hp.length, 1, hp.dim))
        self.encoder = nn.GRU(hp.dim, hp.dim)
        layer = GatedDecoderLayer(hp.dim, hp.heads)
        self.decoder = nn.TransformerDecoder(layer, hp.layers, norm=nn.LayerNorm(hp.dim))
        self.out = nn.Linear(hp.dim, hp.vocab)

    def embed(self, ids):
        return self.tokens(ids) + self.places[: ids.size(0)]

    def forward(self, source, prefix):
        memory, _ = self.encoder(self.embed(source))
        n = prefix.size(0)
        future = torch.full((n, n), float("-inf")).triu(1)
        return self.out(self.decoder(self.embed(prefix), memory, tgt_mask=future))


def batches(count):
    for _ in range(count):
        source = torch.randint(10, (hp.length, hp.batch))
        target = source.flip(0)
        first = torch.full((1, hp.batch), hp.bos)
        yield source, torch.cat([first, target[:-1]]), target


def token_accuracy(logits, target):
    return (logits.argmax(-1) == target).float().mean().item()


if __name__ == "__main__":
    torch.manual_seed(5)
    model = Reverser()
    print("parameters:", sum(p.numel() for p in model.parameters()))
    sgd = torch.optim.SGD(model.parameters(), lr=hp.lr, momentum=0.9)
    xent = nn.CrossEntropyLoss(label_smoothing=0.05)
    for step, (source, prefix, target) in enumerate(batches(hp.steps)):
        logits = model(source, prefix)
        loss = xent(logits.flatten(0, 1), target.flatten())
        sgd.zero_grad()
        loss.backward()
        sgd.step()
        if step % 2 == 1:
            print("step {} loss {:.3f} acc {:.2f}".format(step, loss.item(), token_accuracy(logits, target)))
    print("done")
