"""Train a small autoregressive policy on FAST tokens, and decode it with and without the mask of allowed tokens.

python examples/token_policy.py pusht.zarr
"""

import argparse

import numpy as np
import torch

import gymreel

HISTORY, HORIZON, WIDTH = 2, 16, 128


class TokenPolicy(torch.nn.Module):
    """A GRU that sees the state and the token before, and gives the logits of the next token."""

    def __init__(self, io):
        super().__init__()
        self.pad = io.tokenizer.pad_token  # also stands before the first token
        self.see = torch.nn.Sequential(torch.nn.LazyLinear(WIDTH), torch.nn.SiLU(), torch.nn.Linear(WIDTH, WIDTH))
        self.embed = torch.nn.Embedding(self.pad + 1, WIDTH)
        self.gru = torch.nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.head = torch.nn.Linear(WIDTH, self.pad + 1)

    def forward(self, state, before, memory=None):
        seen = self.see(torch.from_numpy(state).flatten(1))
        hidden, memory = self.gru(self.embed(torch.from_numpy(before)) + seen[:, None], memory)
        return self.head(hidden), memory


def train(dataset, io, steps):
    torch.manual_seed(0)
    model = TokenPolicy(io)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _, batch in zip(range(steps), gymreel.batches(dataset, io, batch_size=64, epochs=None), strict=False):
        tokens = batch.action[:, : 1 + (batch.action != model.pad).sum(axis=1).max()]  # the rest is all padding
        logits, _ = model(batch.observation["state"], np.c_[np.full(len(tokens), model.pad), tokens[:, :-1]])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits.transpose(1, 2), torch.from_numpy(tokens)).backward()
        optimizer.step()
        schedule.step()
    return model


@torch.no_grad()
def generate(model, io, state, masked):
    """The likeliest token at each place, until every row has ended."""
    rows = np.full((len(state), 1 + io.tokenizer.tokens_per_action), model.pad)
    is_open, memory = np.ones(len(state), bool), None
    for place in range(1, rows.shape[1]):
        logits, memory = model(state, rows[:, place - 1 : place], memory)
        scores = logits[:, 0].numpy()
        if masked:
            scores[~io.allowed_tokens(rows[:, 1:place])] = -np.inf
        rows[is_open, place] = scores.argmax(axis=1)[is_open]
        is_open &= rows[:, place] != model.pad
        if not is_open.any():
            break
    return rows[:, 1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording", help="a recording with a state, whose actions are targets")
    parser.add_argument("--steps", type=int, default=3000, help="training steps")
    options = parser.parse_args()

    training, held_out = gymreel.open_dataset(options.recording).split(0.9)
    io = gymreel.fit_io(
        training, cameras=[], sensors=["state"], history=HISTORY, horizon=HORIZON, relative=True, tokenizer="fast"
    )
    model = train(training, io, options.steps)

    for masked in (False, True):
        decodes = []

        def policy(observations, masked=masked, decodes=decodes):
            tokens = generate(model, io, observations["state"], masked)
            decodes.extend(io.valid(tokens))
            return tokens

        report = gymreel.evaluate_open_loop(policy, held_out, stride=4, io=io, batch_size=64)
        label = "With the mask" if masked else "Without the mask"
        print(f"{label}: {1 - np.mean(decodes):.1%} of the rows do not decode, and the MAE is {report.mae:.4g}")
    print(f"Holding still has an MAE of {report.baselines['hold'].mae:.4g}")


if __name__ == "__main__":
    main()
