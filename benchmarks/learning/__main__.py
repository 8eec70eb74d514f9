"""python -m benchmarks.learning DATA.parquet: runs a stream from a blank bundle, and sums up all the runs so far.

DATA has `text`, `label` and `expert`, whose answers are replayed. No run sees a label. Runs are kept in --output.
"""

import argparse
import subprocess
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.learning.proxied import proxy
from benchmarks.learning.replay import published_embeddings, replay
from benchmarks.learning.served import serve
from benchmarks.learning.stream import STREAMS, Run, read_stream, requests_to_recover
from service.policy.policy import Goal, Policy

SMOOTHING = 200
CURVES = {"replayed": "Deferral", "jevstiller": "Jevstiller, tuned", "reviewed": "Deferral with reviewers (one run)"}


def on_jevstiller(python, stream, policy, folder):
    given, found = folder / "stream.npz", folder / "run.npz"
    np.savez(given, embeddings=published_embeddings(stream, folder), **stream._asdict())
    script = Path(__file__).with_name("on_jevstiller.py")
    subprocess.run([python, script, given, found, "--agreement", str(policy.goal.target)], check=True)
    return Run(**np.load(found))


def saved_runs(data, output):
    """Returns, for each kind of run, whether each request was called, agreed and was right, as [runs, 3, requests]."""
    found = defaultdict(list)
    for path in sorted(output.glob("*.npz")):
        how, setting, stream_name, seed = path.stem.split("-")
        stream, run = read_stream(data, int(seed), stream_name), Run(**np.load(path))
        outcomes = run.called, run.labels == stream.answers, run.labels == stream.truths
        found[how, setting, stream_name].append(outcomes)
    return {kind: np.array(runs) for kind, runs in found.items()}


def print_table(runs):
    print(
        "| Run | Policy | Stream | Calls | Agreement | Accuracy | Goal met | Recovery; agreement after |\n"
        + "|---" * 8
        + "|"
    )
    for (how, setting, stream_name), found in runs.items():
        means, goal, recovery = 100 * found.mean(2), None if "c0" in setting else float(setting), ""
        figures = " | ".join(f"{each.mean():.1f} ({each.min():.1f} to {each.max():.1f})" for each in means.T)
        if goal and stream_name == "changed":
            recovery = " ".join(f"{each:,}" for each in sorted(requests_to_recover(run[1], goal) for run in found))
            after = 100 * found[:, 1, found.shape[2] // 2 :].mean(1)
            recovery += f"; {after.mean():.1f} ({after.min():.1f} to {after.max():.1f})"
        met = f"{(found[:, 1].mean(1) >= goal).sum()} of {len(found)}" if goal else f"{len(found)} runs"
        print(f"| {how} | {setting} | {stream_name} | {figures} | {met} | {recovery} |")


def plot(runs, goal, path):
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey="row")
    titles = {"steady": "The same traffic throughout", "changed": "A tenth of the classes are filed elsewhere"}
    for column, (stream_name, title) in zip(panels.T, titles.items(), strict=True):
        for number, (how, name) in enumerate(CURVES.items()):
            if (found := runs.get((how, str(goal), stream_name))) is None:
                continue
            smooth = 100 * np.lib.stride_tricks.sliding_window_view(found[:, :2], SMOOTHING, 2).mean(3)
            requests = np.arange(SMOOTHING, found.shape[2] + 1)
            for axes, values in zip(column, smooth.swapaxes(0, 1), strict=True):
                style = {"linestyle": ":", "linewidth": 1} if len(values) == 1 else {}
                axes.plot(requests, values.mean(0), color=f"C{number}", label=name, **style)
                axes.fill_between(requests, *np.percentile(values, [10, 90], 0), color=f"C{number}", alpha=0.15, lw=0)
        column[0].set(title=title, ylim=(0, 102))
        column[1].set(xlabel="Requests served", xlim=(0, requests[-1]), ylim=(85, 100.3))
        column[1].axhline(100 * goal, color="black", linestyle="--", linewidth=1)
        column[1].annotate("The goal", (40, 100 * goal - 1))
    for axes in panels[:, 1]:
        axes.axvline(requests[-1] // 2, color="C3", linewidth=1)
    panels[0, 1].annotate("The change", (requests[-1] // 2 + 40, 4), color="C3")
    panels[0, 0].set_ylabel(f"Calls, of the last {SMOOTHING} (%)")
    panels[1, 0].set_ylabel(f"Agreement, of the last {SMOOTHING} (%)")
    panels[0, 0].legend(frameon=False)
    for axes in panels.flat:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--how", choices=["replayed", "proxied", "served", "reviewed", "jevstiller"], default="replayed"
    )
    parser.add_argument("--delay", type=float, default=0.5, help="with --how proxied, the seconds that a call takes")
    parser.add_argument("--seeds", type=int, nargs="*", default=range(20), help="for the order of the requests")
    parser.add_argument("--agreement", type=float, default=0.95)
    parser.add_argument("--c0", type=float, help="defer by this in place of a goal")
    parser.add_argument("--audit-rate", type=float, default=0.02, help="with --c0")
    parser.add_argument("--stream", choices=STREAMS, default="steady")
    parser.add_argument("--peer-python", default="python", help="one that has requirements.txt installed")
    parser.add_argument("--output", type=Path, default=Path("learning-runs"))
    parser.add_argument("--plot", type=Path)
    flags = parser.parse_args()
    ways = {"replayed": replay, "served": serve, "reviewed": partial(serve, reviewed=True)}
    run, how = ways.get(flags.how) or partial(on_jevstiller, flags.peer_python), flags.how
    if flags.how == "proxied":
        run, how = partial(proxy, delay=flags.delay), f"proxied,delay={flags.delay:g}"
        if flags.c0 is not None:
            parser.error("a proxy holds a goal, so --how proxied takes no --c0")
    policy, setting = Policy(c0=0.1, goal=Goal(agreement=flags.agreement, per="month")), flags.agreement
    if flags.c0 is not None:
        policy, setting = Policy(c0=flags.c0, audit_rate=flags.audit_rate), f"c0={flags.c0},audits={flags.audit_rate}"
    flags.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for seed in flags.seeds:
            stream = read_stream(flags.data, seed, flags.stream)
            found = run(stream, policy, Path(folder))
            name = f"{how}-{setting}-{flags.stream}-{seed}.npz"
            np.savez_compressed(flags.output / name, **found._asdict())
            print(f"{name}: {found.called.mean():.1%} calls, {np.mean(found.labels == stream.answers):.1%} agreed")
    print_table(runs := saved_runs(flags.data, flags.output))
    if flags.plot:
        plot(runs, flags.agreement, flags.plot)


if __name__ == "__main__":
    main()
