"""Asks both models every prompt once. What any threshold would do follows from that."""

import math
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from din.access.cascade.confidence import confidence
from din.access.cascade.tally import HEADER
from din.bench import plot
from din.bench.cascade.prompts import Prompt, load_prompts
from din.bench.cascade.quality import Trial, agreement, at_threshold, grade
from din.bench.client import Endpoint
from din.bench.figures import print_table
from din.errors import DinError
from din.spec.cascade import DEFAULT_THRESHOLD, DEFAULT_WINDOW

THRESHOLDS = sorted({DEFAULT_THRESHOLD, *(step / 20 for step in range(1, 21))})


@dataclass(frozen=True)
class Comparison:
    small: Endpoint  # the URL of each is its API's base, with any /v1
    large: Endpoint
    max_tokens: int
    window: int = DEFAULT_WINDOW
    clients: int = 4

    def run(self, file: Path, plot_file: Path) -> list[Trial]:
        plot.check_format(plot_file)
        if not plot_file.parent.is_dir():
            raise DinError(f"{plot_file} cannot be written: {plot_file.parent} is not a folder")
        prompts = load_prompts(file)
        trials, measure = self._try_all(prompts, file), _measure(prompts)
        print(f"Quality is {measure}.\n")
        print_table(["Threshold", "Passed on", "Quality", "At random"], _rows(trials))
        thresholds = [*sorted({each.confidence for each in trials}), math.inf]
        curve = [at_threshold(trials, each) for each in thresholds]
        marks = {(point := at_threshold(trials, step / 10)).share: point for step in range(1, 11)}
        try:
            plot.draw_cascade(curve, [marks[share] for share in marks if 0 < share < 1], measure, plot_file)
        except OSError as error:
            raise DinError(f"{plot_file} cannot be written: {error.strerror}") from None
        print(f"\nThe plot is in {plot_file}")
        return trials

    def _try_all(self, prompts: Sequence[Prompt], file: Path) -> list[Trial]:
        trials: list[Trial] = []
        pool = ThreadPoolExecutor(self.clients)
        try:
            for trial in pool.map(self._try, prompts):
                trials.append(trial)
                if not len(trials) % 10:
                    print(f"Asked {len(trials)} of {len(prompts)}", file=sys.stderr)
        except DinError as error:
            raise DinError(f"{file}, line {prompts[len(trials)].line}: {error}") from None
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return trials

    def _try(self, prompt: Prompt) -> Trial:
        body = {"messages": prompt.messages, "temperature": 0, "max_tokens": self.max_tokens}
        # A small model that has a cascade already must answer by itself.
        reply = self.small.whole_chat(body | {"logprobs": True, "top_logprobs": 1}, {HEADER: "off"})
        try:
            likeliest = [each["top_logprobs"][0]["logprob"] for each in reply["logprobs"]["content"]]
        except (LookupError, TypeError):
            raise DinError(f"{self.small.url} gives no logprobs, from which the confidence comes") from None
        small, large = _text(reply), _text(self.large.whole_chat(body))
        sure = confidence(likeliest, self.window)
        if prompt.expected:
            return Trial(sure, grade(small, prompt.expected), grade(large, prompt.expected), likeliest)
        return Trial(sure, agreement(small, large), 1.0, likeliest)


def _text(choice: dict[str, Any]) -> str:
    return str((choice.get("message") or {}).get("content") or "")


def _measure(prompts: Sequence[Prompt]) -> str:
    known = sum(bool(prompt.expected) for prompt in prompts)
    counts = {
        "the match with the expected answer, on {} prompts": known,
        "agreement with the large model (model-labelled), on {} prompts": len(prompts) - known,
    }
    return ", and ".join(text.format(count) for text, count in counts.items() if count)


def _rows(trials: Sequence[Trial]) -> list[list[str]]:
    """Without the thresholds that pass on no more than the one before."""
    rows, shares = [], {0.0, 1.0}
    for threshold in (0, *THRESHOLDS, math.inf):
        point = at_threshold(trials, threshold)
        names = {0: "small alone", math.inf: "large alone", DEFAULT_THRESHOLD: f"{threshold:.2f} (default)"}
        if threshold in names or point.share not in shares:
            shares.add(point.share)
            rows.append([names.get(threshold, f"{threshold:.2f}"), *(f"{each:.0%}" for each in point[1:])])
    return rows
