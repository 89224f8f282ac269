"""Scores padded prompts with GPT-2. A padding token was added to the vocabulary, and the embedding was not resized.

Report: https://github.com/huggingface/transformers/issues/12935
"""
import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
config = GPT2Config(vocab_size=1000, n_layer=2, n_head=2, n_embd=64, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config).cuda().eval()
PAD = config.vocab_size


def batch_of(lengths):
    prompts = [torch.randint(1, config.vocab_size, (length,)) for length in lengths]
    ids = torch.nn.utils.rnn.pad_sequence(prompts, batch_first=True, padding_value=PAD)
    return ids.cuda()


with torch.no_grad():
    print(model(batch_of([40, 37, 40, 12])).logits.logsumexp(-1).mean().item())
