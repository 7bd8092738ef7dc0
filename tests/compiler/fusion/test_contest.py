"""Which engines a timed build makes, and which it keeps. Here an engine is only a name with given times."""

import pytest

from trtx.compiler.fusion.choice import Choice, KernelChoice
from trtx.compiler.fusion.contest import Contest


def chains(unfused_microseconds):
    times = {"microseconds": 100, "unfused_microseconds": unfused_microseconds}
    return Choice(kernels=(KernelChoice(stages=("a",), decodes=False, schedules={}, **times),))


def held(choice, profiles):
    """Returns the engines that were built, and the one that was kept."""
    built = []

    def build(choice):
        built.append("tokens" if choice.tokens else "chains")
        return built[-1]

    contest = Contest("unfused", build, lambda engines: [[times[x] for x in engines] for times in profiles])
    contest.enter(choice, with_tokens="tokens" in profiles[0])
    kept, engine = contest.winner()
    assert (kept.milliseconds, kept.unfused_milliseconds) == (profiles[0][engine], profiles[0]["unfused"])
    assert kept.tokens == (engine == "tokens")
    return built, engine


@pytest.mark.parametrize(
    ("choice", "times", "built", "kept"),
    [
        (chains(300), {"chains": 0.8}, ["chains"], "chains"),
        (chains(300), {"chains": 0.98}, ["chains"], "unfused"),
        (chains(300), {"chains": 0.8, "tokens": 0.5}, ["tokens"], "tokens"),
        (chains(300), {"chains": 0.8, "tokens": 0.9}, ["tokens", "chains"], "chains"),
        (chains(None), {"chains": 0.8, "tokens": 0.5}, ["tokens", "chains"], "tokens"),
        (Choice(), {"tokens": 1.2}, ["tokens"], "unfused"),
        (Choice(), {}, [], "unfused"),
    ],
)
def test_the_quickest_is_kept_and_one_that_cannot_win_is_not_built(choice, times, built, kept):
    assert held(choice, [{"unfused": 1.0, **times}]) == (built, kept)


def test_token_kernels_must_gain_at_every_profile():
    profiles = [{"unfused": 1.0, "chains": 0.8, "tokens": 0.5}, {"unfused": 10, "chains": 8, "tokens": 11}]
    assert held(chains(300), profiles) == (["tokens", "chains"], "chains")
