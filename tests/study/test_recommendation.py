from yolojax.study.analysis.recommendation import make_recommendation
from yolojax.study.analysis.tables import UNTRAINED_WARNING, list_warnings


def make_difference(mean, low, high):
    return {"mean": mean, "low": low, "high": high, "seeds_needed": 6, "needs_images": False, "tied": False}


def make_comparison(difference, verdict, effect_verdict="better"):
    """Two keys with two values each. The three other arms all have `difference` and `verdict`."""
    arms = [
        {
            "name": f"anchors={anchors},neck={neck}",
            "settings": {"anchors": anchors, "neck": neck},
            "tuned": {},
            "diagnostics": {},
            "timings": {"inference_ms": None},
            "difference": difference,
            "verdict": verdict,
        }
        for anchors in ("9", "none")
        for neck in ("fpn", "pan")
    ]
    arms[0] |= {"difference": None, "verdict": "baseline"}
    effect = {"key": "anchors", "value": "none", "against": "9", "difference": make_difference(0.018, 0.003, 0.033)}
    effects = [effect | {"verdict": effect_verdict}]
    return {"metric": "AP", "margin": None, "arms": arms, "effects": effects, "sets": []}


def test_recommendation_with_a_better_effect_names_the_value_and_not_the_baseline():
    assert make_recommendation(make_comparison(make_difference(0.02, -0.01, 0.05), "undecided")) == (
        "Averaged over the other keys, anchors=none gains 0.018 AP over anchors=9: with 95% confidence, the difference"
        " lies between +0.003 and +0.033. No single arm was shown to beat the baseline, anchors=9,neck=fpn."
    )


def test_recommendation_without_a_better_arm_or_effect_keeps_the_baseline():
    for comparison in (
        make_comparison(make_difference(0.02, -0.01, 0.05), "undecided", effect_verdict="undecided"),
        make_comparison(make_difference(-0.05, -0.08, -0.02), "worse"),
    ):
        assert make_recommendation(comparison).startswith("Keep anchors=9,neck=fpn, the baseline.")


def test_recommendation_with_a_better_arm_and_effect_names_the_arm():
    assert make_recommendation(make_comparison(make_difference(0.05, 0.02, 0.08), "better")).startswith(
        "Use anchors=9,neck=pan. It gains 0.050 AP"
    )


def test_comparison_warns_only_if_no_arm_has_learnt():
    for ap50s, expected in (([0.001, 0.01], [UNTRAINED_WARNING]), ([0.001, 0.3], []), ([None, None], [])):
        arms = [{"metrics": {"AP50": ap50}, "failed": []} for ap50 in ap50s]
        assert list_warnings({"arms": arms, "warnings": []}) == expected
