"""Working out a learning rate that suits the model in hand.

Adam moves each weight by about the learning rate in a step, however large that weight is. So the
same rate changes a model with small weights far more, and SmolLM2's are nine times as large as
Granite's. What does carry over is the rate as a share of the weights' size: the relative rate.
"""

from course_utils._console import notify
from course_utils.models.libraries import quiet_libraries
from course_utils.models.sources import find_model
from course_utils.profiles import Profile
from course_utils.profiles.profile import RELATIVE_RATES

# For a profile that gives no rate of either kind. GRPO's is low enough for long replies.
_USUAL_RELATIVE_RATES = {"learning_rate": 1.1e-3, "warm_learning_rate": 5.4e-3}
_FULL_FINE_TUNE = 0.1  # of LoRA's rate, as is usual


def worked_out_rate(profile: Profile, name: str = "learning_rate") -> tuple[float, float]:
    """The rate that suits the profile's model, to two digits, and the size of its weights."""
    source = find_model(profile.starting_point)
    quiet_libraries()
    from course_utils.models.loader import weight_size

    size = weight_size(source.weights)
    rate = size * (getattr(profile, RELATIVE_RATES[name]) or _USUAL_RELATIVE_RATES[name])
    if not profile.lora_rank:
        rate *= _FULL_FINE_TUNE
    return float(f"{rate:.1e}"), size


def with_rate(profile: Profile, name: str = "learning_rate") -> Profile:
    """The profile with a number for its `learning_rate`, or for its `warm_learning_rate`."""
    if name == "learning_rate" and name in profile.grpo:
        return profile.model_copy(update={name: profile.learning_rate or profile.grpo[name]})
    if getattr(profile, name) is not None:
        return profile
    rate, size = worked_out_rate(profile, name)
    notify(
        f"The learning rate is {rate:g}, to suit this model, whose weights have a typical size of "
        f"{size:.2g}. For another, give --learning-rate."
    )
    return profile.model_copy(update={name: rate})
